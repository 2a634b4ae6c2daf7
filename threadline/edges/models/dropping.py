"""Noticing that a server left out part of a request, as Ollama does with what exceeds its window."""

import re

import httpx2
import openai

from threadline.edges.models.faults import failure
from threadline.edges.models.wire import Request

_SMALLEST_WINDOW = 2048
_RUNS = re.compile(r"(\W)\1+")  # padding and ruled lines, which take few tokens


async def loaded_window(client: openai.AsyncOpenAI, *names: str) -> int | None:
    """The window that Ollama has given a running model. It isn't the model's own, and a restart can change it."""
    url = client.base_url.join("../api/ps")
    try:
        response = await client.get(str(url), cast_to=httpx2.Response, options={"max_retries": 0, "timeout": 5})
        windows = {model["name"].lower(): model["context_length"] for model in response.json()["models"]}
        return next(
            (int(windows[n]) for name in names for n in (name.lower(), f"{name.lower()}:latest") if n in windows), None
        )
    except (openai.OpenAIError, ValueError, LookupError, TypeError, AttributeError):
        return None  # an older Ollama, or one behind a gateway


def check_all_was_read(request: Request, read: int, window: int | None) -> None:
    """Raise ModelFailure if the tokens that the server read fill its window, or are too few for the request."""
    texts = [request.instructions or "", *(spec.description for spec in request.tools)]
    for message in request.messages:
        texts += [message.content, *(call.arguments for call in message.tool_calls)]
    sent = sum(len(_RUNS.sub(r"\1", text)) for text in texts) // 4
    room = window or _SMALLEST_WINDOW
    least = 0.85 if window and sent > window else 0.7  # plain English can have over five characters to a token
    if (window and read >= window - 1) or (sent > 0.7 * room and 0 < read < least * sent):
        raise failure(
            "messages_dropped",
            f"The request doesn't fit the server's window{f' of {window} tokens' if window else ''}, and the server "
            f"left part of it out: it read {read} tokens. Start Ollama with a higher OLLAMA_CONTEXT_LENGTH.",
            "trim",
        )
