"""The web page and the HTTP API."""

from threadline.web.app import create_app
from threadline.web.server import DEFAULT_PORT, serving

__all__ = ["DEFAULT_PORT", "create_app", "serving"]
