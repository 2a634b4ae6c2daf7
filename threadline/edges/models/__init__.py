"""Model calls, over both OpenAI APIs or a provider. Importing this loads no SDK, and not the price list."""

from threadline.edges.models.caller import Models
from threadline.edges.models.faults import ModelFailure
from threadline.edges.models.wire import Request

__all__ = ["ModelFailure", "Models", "Request"]
