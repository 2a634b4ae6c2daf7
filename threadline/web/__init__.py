"""The web page: sessions, the approval inbox, patterns and comparisons."""

from threadline.web.server import DEFAULT_PORT, serving

__all__ = ["DEFAULT_PORT", "serving"]
