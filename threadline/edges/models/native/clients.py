"""Each SDK's client as a Pydantic AI provider, and what the SDKs need done to keep to our retries and secrecy."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from pydantic_ai.models import Model as AiModel, infer_model
from pydantic_ai.providers import Provider as AiProvider

from threadline.edges.models.faults import failure

_BEDROCK_READ_TIMEOUT = 600  # seconds of silence. Until then an unanswered call's thread outlives its attempt.
_BEDROCK_CONNECTIONS = 100

# Set during our own calls, so that a boto3 client which the application also uses behaves as before in its others.
_bedrock_secrets: ContextVar[list[str] | None] = ContextVar("threadline.bedrock_secrets", default=None)


def _anthropic(client: Any) -> AiProvider[Any]:
    import anthropic
    from pydantic_ai.providers.anthropic import AnthropicProvider

    if client is None:
        client = anthropic.AsyncAnthropic()
        if not (client.api_key or client.auth_token or client.credentials):
            raise failure("no_api_key", "The worker can't call Anthropic. Start it with ANTHROPIC_API_KEY set.", "none")
    is_async = type(client).__module__.startswith("anthropic") and type(client).__name__.startswith("Async")
    _require(is_async or isinstance(client, anthropic.AsyncAnthropic), "an anthropic.AsyncAnthropic", client)
    return AnthropicProvider(anthropic_client=client)


def _google(client: Any) -> AiProvider[Any]:
    import google.genai as genai
    from pydantic_ai.providers.google import GoogleProvider
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    if client is None:
        try:
            client = genai.Client()
        except ValueError as error:
            message = f"The worker can't call Gemini. Start it with GEMINI_API_KEY set. The SDK says: {error}"
            raise failure("no_api_key", message, "none") from None
    _require(isinstance(client, genai.Client), "a google.genai.Client", client)
    return GoogleCloudProvider(client=client) if client.vertexai else GoogleProvider(client=client)


def _bedrock(client: Any) -> AiProvider[Any]:
    import boto3
    from botocore.config import Config
    from pydantic_ai.providers.bedrock import BedrockProvider

    if client is None:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
        if not session.region_name:
            raise failure("bad_client", "The worker can't call Bedrock. Start it with AWS_REGION set.", "none")
        config = Config(read_timeout=_BEDROCK_READ_TIMEOUT, max_pool_connections=_BEDROCK_CONNECTIONS)
        client = session.client("bedrock-runtime", config=config)
    _require(hasattr(client, "converse_stream") and _is_boto(client), 'a boto3 client of "bedrock-runtime"', client)
    return BedrockProvider(bedrock_client=client)


# Each takes the application's client, or None to make one from the environment.
PROVIDERS: dict[str, Callable[[Any], AiProvider[Any]]] = {
    "anthropic": _anthropic,
    "google": _google,
    "gemini": _google,
    "bedrock": _bedrock,
}


def _require(fits: bool, wanted: str, client: object) -> None:
    if not fits:
        raise TypeError(f"`client` must be {wanted} or a function that makes one, not {type(client).__name__}.")


def _is_boto(client: object) -> bool:
    return type(client).__module__ == "botocore.client"


def model_at(provider: AiProvider[Any] | AiModel, name: str) -> AiModel:
    model = provider if isinstance(provider, AiModel) else infer_model(f"{provider.name}:{name}", lambda _: provider)
    client = getattr(model, "client", None)
    with contextlib.suppress(AttributeError):
        client.beta.messages  # type: ignore[union-attr]  # noqa: B018  # Anthropic's SDK imports this on first use
    if client and _is_boto(client):
        events = client.meta.events
        for operation in ("Converse", "ConverseStream"):
            for event, handler in (("needs-retry", _refuse_retry), ("before-send", _note_signature)):
                full = f"{event}.bedrock-runtime.{operation}"
                events.register_first(full, handler, unique_id=f"threadline.{full}")
    return model


@contextlib.contextmanager
def watching(model: AiModel, secrets: list[str]) -> Iterator[None]:
    """Around one request: boto3 makes a single attempt, and the credentials in use are added to `secrets`."""
    token = _bedrock_secrets.set(secrets)
    try:
        yield
    finally:
        _bedrock_secrets.reset(token)
        client = getattr(model, "client", None)
        holder = getattr(client, "_api_client", client)  # Google's client doesn't show its key
        for name in ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token"):
            if isinstance(value := getattr(holder, name, None), str):
                secrets.append(value)


def _refuse_retry(**_: object) -> bool | None:
    """boto3 has no setting for one request. The first handler that answers decides."""
    return None if _bedrock_secrets.get() is None else False


def _note_signature(request: Any, **_: object) -> None:
    """AWS answers a bad signature with the signed headers, the session's token among them."""
    if (secrets := _bedrock_secrets.get()) is not None:
        for name in ("Authorization", "X-Amz-Security-Token"):
            value = request.headers.get(name, "")
            secrets += (value.decode() if isinstance(value, bytes) else value).split()[-1:]


async def close(provider: AiProvider[Any]) -> None:
    """For a client that was made from the environment."""
    client = provider.client
    if _is_boto(client):
        client.close()
    else:
        await (client.aio.aclose() if hasattr(client, "aio") else client.close())
