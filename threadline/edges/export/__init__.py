"""Sending spans to an OTLP backend. The protocols' packages are imported only once there is one."""

from threadline.edges.export.exporter import Exporter

__all__ = ["Exporter"]
