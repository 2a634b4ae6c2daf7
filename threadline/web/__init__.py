"""The web page and the HTTP API."""

from threadline.web.ag_ui.route import ag_ui_response
from threadline.web.app import create_app
from threadline.web.server import DEFAULT_PORT, serving
from threadline.web.sign_in.settings import Oidc

__all__ = ["DEFAULT_PORT", "Oidc", "ag_ui_response", "create_app", "serving"]
