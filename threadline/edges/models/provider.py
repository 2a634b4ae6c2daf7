"""`Provider`: a way to reach models other than the `openai` client, and one request through it."""

import asyncio
import dataclasses
import math
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import SecretStr

from threadline.edges.models.faults import failure, scrubbed
from threadline.edges.models.wire import ReplyBuilder, Request, native_data, received_calls, sendable, with_native
from threadline.errors import ModelFailure, explain
from threadline.journal.records import Api, Call, Fault, Message, Native, Reply, Usage
from threadline.journal.values import clean
from threadline.logic.programs.options import Model
from threadline.logic.thinking import split_thought

# Release 1.0 can't read a third value of `Native.api`. No model has this name, so it never sends such data anywhere.
_FILED_UNDER: tuple[Api, str] = ("chat", "")

_SECRET_VARIABLE = re.compile(r"(KEY|KEY_ID|TOKEN|SECRET|PASSWORD)$|BEARER_TOKEN")


@dataclass(frozen=True)
class ProviderReply:
    """One whole answer from a provider.

    Attributes:
        text: The answer's text.
        calls: The tool calls. An id that is empty or repeated is replaced.
        usage: The tokens used. With no `cost`, that is the price list's for the model's name, or else unknown.
        native: JSON to keep with the message, such as signatures. Later requests to the same provider and model have it
            as `message.native.data`, unless the message was edited.
        model: The model's name, as the provider reported it.
        window: The model's context window in tokens. Default: the price list's.
        refused: Whether the text is a refusal.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    usage: Usage | None = None
    native: Any = None
    model: str | None = None
    window: int | None = None
    refused: bool = False


class Provider(Protocol):
    """What `Model(provider=...)` takes. If it has `secrets`, those strings are kept out of recorded errors."""

    @property
    def name(self) -> str:
        """The spans' `gen_ai.provider.name`."""

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> ProviderReply:
        """Make one attempt, and give `on_text` each piece of the text if it comes in pieces, from any thread.

        Raise `ModelFailure` to say what could cure a failure. Any other exception is retried.
        """


async def ask(provider: Provider, request: Request, on_text: Callable[[str], None] | None) -> Reply:
    owner = [provider.name, request.model.name]
    shown = dataclasses.replace(request, messages=[_shown(message, owner) for message in sendable(request.messages)])
    try:
        return _recorded(await provider.reply(shown, _on_this_loop(ReplyBuilder(on_text).write)), owner)
    except ModelFailure as failed:
        fault = failed.fault
    except Exception as error:
        fault = Fault(type=type(error).__name__, message=f'Provider "{provider.name}" failed: {explain(error)}')
    usage = fault.usage and _priced(fault.usage, request.model.name)
    fault = fault.model_copy(update={"provider": provider.name, "usage": usage})
    # Out here, so that no cause with a key is chained.
    raise ModelFailure(scrubbed(fault, [*secrets_near(request.model), *_strings(getattr(provider, "secrets", ()))]))


def _on_this_loop(write: Callable[[str], None]) -> Callable[[str], None]:
    """An SDK that blocks is run on a thread, and its text arrives there."""
    loop, home = asyncio.get_running_loop(), threading.get_ident()

    def on_text(piece: str | None) -> None:
        if piece and threading.get_ident() == home:
            write(piece)
        elif piece:
            loop.call_soon_threadsafe(write, piece)

    return on_text


def _strings(secrets: object) -> Iterator[str]:
    """One secret or several. One from a variable that isn't set is None."""
    if isinstance(secrets, str | SecretStr):
        yield secrets if isinstance(secrets, str) else secrets.get_secret_value()
    elif isinstance(secrets, Iterable):
        for secret in secrets:
            yield from _strings(secret)


def secrets_near(model: Model) -> Iterator[str]:
    """What may be a credential, in the environment and in the model's headers."""
    yield from (value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    if isinstance(headers := model.settings.get("extra_headers"), dict):
        for value in map(str, headers.values()):
            yield from (value, *value.split()[-1:])  # with and without "Bearer"


def _shown(message: Message, owner: list[str]) -> Message:
    """With the provider's own native data as it gave it, and nobody else's."""
    if message.native is None:
        return message
    data = native_data(message, *_FILED_UNDER) or {}
    kept = data.get("data") if data.get("for") == owner else None
    own = None if kept is None else Native(api=message.native.api, model=owner[1], data=kept)
    return message.model_copy(update={"native": own})


def _priced(usage: Usage, *names: str) -> Usage:
    from threadline.edges.models.prices import Host

    if "cost" in usage.model_fields_set:  # its default is 0, which would pass for free
        return usage
    counts = usage.model_dump() | {"input_tokens_details": {"cached_tokens": usage.cached_tokens}}
    return usage.model_copy(update={"cost": Host(None).usage({"usage": counts}, *names).cost})


def _recorded(given: object, owner: list[str]) -> Reply:
    from threadline.edges.models.prices import Host

    try:
        if not isinstance(given, ProviderReply):
            raise TypeError(f"it is a {type(given).__name__}, not a threadline.types.ProviderReply")
        if not isinstance(given.text, str):
            raise TypeError(f"its text is a {type(given.text).__name__}")
        calls = received_calls((call.id, call.name, call.arguments) for call in given.calls)
        thought, answer = split_thought(clean(given.text))
        message = Message(role="assistant", content=answer, tool_calls=calls)
        if thought or given.native is not None:
            data = {"for": owner, "data": given.native} | ({"thought": thought} if thought else {})
            message = with_native(message, *_FILED_UNDER, data)
        names, usage = (clean(given.model or owner[1]), owner[1]), given.usage or Usage(cost=None)
        if not isinstance(usage, Usage):
            raise TypeError(f"its usage is a {type(usage).__name__}, not a threadline.types.Usage")
        for name, number in [*usage, ("window", given.window)]:
            if not 0 <= (number or 0) < math.inf:  # no limit would ever be reached
                raise ValueError(f"its {name} is {number}")
        return Reply(
            message=message,
            usage=_priced(usage, *names),
            model=names[0],
            provider=owner[0],
            finish="tool_calls" if calls else "refusal" if given.refused else "stop",
            window=given.window or Host(None).window(*names),
        )
    except (TypeError, ValueError, AttributeError) as error:
        problem = f'The reply of provider "{owner[0]}" can\'t be recorded: {explain(error)}.'
        raise failure("bad_provider", problem, "none") from None
