"""Model calls, over both OpenAI APIs or a provider. Importing this loads no SDK, and not the price list."""

from threadline.edges.models.caller import Models
from threadline.edges.models.wire import Request
from threadline.errors import ModelFailure

__all__ = ["ModelFailure", "Models", "Request"]
