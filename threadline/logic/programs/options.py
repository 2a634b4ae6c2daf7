"""Settings that tools, agents and graphs share."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Number
from typing import Any, Literal

from threadline.errors import DefinitionError
from threadline.journal.records import Api, Approvers, OpenAsk

Duration = timedelta | float
"""A timedelta, or a number of seconds."""

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PROVIDERS = ("anthropic", "google", "gemini", "bedrock")


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(f"{name!r} can't name {what}. Use 1 to 64 letters, digits, '_' and '-'.")
    return name


def check_type(what: str, value: object, kind: Any) -> None:
    if not isinstance(value, kind):
        wanted = {Number: "number", Iterable: "list", Callable: "function"}.get(kind, kind.__name__)
        raise DefinitionError(f"{what} must be a {wanted}, not {value!r}.")


def seconds(what: str, duration: Duration) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 3e9:
        raise DefinitionError(f"{what} must be a timedelta or a number of seconds, not {duration!r}.")
    return float(value)


def optional_seconds(what: str, duration: Duration | None) -> float | None:
    return None if duration is None else seconds(what, duration)


@dataclass(frozen=True)
class Retry:
    """How often a step is tried. The wait doubles from `delay` up to `max_delay`.

    Attributes:
        attempts: How many in all, the first included.
        delay: The wait after the first failure.
        max_delay: The longest wait.
    """

    attempts: int = 3
    delay: Duration = 1.0
    max_delay: Duration = 60.0

    def __post_init__(self) -> None:
        check_type("The attempts of `retry`", self.attempts, Number)
        if self.attempts < 1:
            raise DefinitionError(f"Retry needs at least one attempt, not {self.attempts}.")
        self.wait(1)

    def wait(self, failures: int) -> float:
        doubled = seconds("delay", self.delay) * 2.0 ** min(failures - 1, 30)
        return min(doubled, seconds("max_delay", self.max_delay))


def as_retry(retry: Retry | int) -> Retry:
    return retry if isinstance(retry, Retry) else Retry(attempts=retry)


@dataclass(frozen=True)
class Limits:
    """At a limit the session pauses, and a person can raise it.

    Attributes:
        steps: A turn's model calls (default 50), or a run's graph steps (default 1,000).
        tokens: Tokens, for the whole session.
        cost: US dollars, for the whole session.
    """

    steps: int | None = None
    tokens: int | None = None
    cost: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None:
                continue
            check_type(f"The limit on {name}", value, Number)
            if not float(value) > 0:
                raise DefinitionError(f"The limit on {name} must be above zero, not {value!r}.")
            if type(value) not in (int, float):  # such as a Decimal, which an ask can't hold
                object.__setattr__(self, name, float(value))


@dataclass(frozen=True, kw_only=True)
class Approval:
    """Who must approve a tool's call or an `Ask`. Approvers are distinct, and one rejection rejects.

    Attributes:
        when: For a tool, a function of the validated arguments. Where it gives false, the call needs no approval.
        count: How many different people, from 1 to 100.
        roles: Each approver needs one of these.
        escalate_after: If the ask is still open after so long, `on_ask` is told.
        escalate_to: The roles that may approve too, from then on.
    """

    when: Callable[[dict[str, Any]], object] | None = None
    count: int = 1
    roles: Sequence[str] = ()
    escalate_after: Duration | None = None
    escalate_to: Sequence[str] = ()

    def __post_init__(self) -> None:
        if type(self.count) is not int or not 1 <= self.count <= 100:
            raise DefinitionError(f"An Approval's `count` must be a whole number from 1 to 100, not {self.count!r}.")
        if self.when is not None and (not callable(self.when) or inspect.iscoroutinefunction(self.when)):
            raise DefinitionError("An Approval's `when` must be a function of the arguments, and not async.")
        if self.approvers.escalate_to and self.escalate_after is None:
            raise DefinitionError("An Approval with `escalate_to` needs `escalate_after`.")

    @property
    def approvers(self) -> Approvers:
        return Approvers(
            count=self.count,
            roles=names("An Approval's `roles`", self.roles),
            escalate_after=optional_seconds("escalate_after", self.escalate_after),
            escalate_to=names("An Approval's `escalate_to`", self.escalate_to),
        )


def names(what: str, given: object) -> list[str]:
    listed = [given] if isinstance(given, str) else sorted(given, key=str) if isinstance(given, Set) else given
    if not isinstance(listed, Sequence) or not all(isinstance(name, str) and name.strip() for name in listed):
        raise DefinitionError(f"{what} must be a list of names, not {given!r}.")
    return list(dict.fromkeys(listed))


@dataclass(frozen=True)
class Window:
    """What to do when a conversation outgrows the model.

    Attributes:
        tokens: How long the conversation that the model sees may get. Default: the model's own window, where it is
            known.
        summarise: Replace what is cut with a summary.
    """

    tokens: int | None = None
    summarise: bool = False

    def __post_init__(self) -> None:
        check_type("A window's `tokens`", self.tokens or 0, Number)
        if self.tokens is not None and self.tokens < 100:
            raise DefinitionError(f"A window needs at least 100 tokens, not {self.tokens}.")


@dataclass(frozen=True)
class Model:
    """A model and how to reach it. Where a name is enough, give the name.

    Attributes:
        name: The provider's name for the model.
        api: Which of OpenAI's APIs to speak. Default: Responses for OpenAI itself, Chat Completions for other servers.
        settings: Request fields, such as `temperature`.
        client: An `openai.AsyncOpenAI` or the provider's own client, or a function that makes one. Default: from the
            environment.
        stream: Whether to ask for the reply as a stream.
        provider: "anthropic", "gemini" (or "google"), "bedrock", a Pydantic AI provider or model, or a `Provider`.
            Default: OpenAI, or a server like it.
        per_second: The most requests a second, from all workers together.
    """

    name: str
    api: Api | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    client: Any = field(default=None, repr=False)
    stream: bool = True
    # "anthropic", "gemini" (or "google"), "bedrock", a Pydantic AI provider or model, or a `threadline.types.Provider`
    provider: Any = field(default=None, repr=False)
    per_second: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise DefinitionError(f"A model needs a name, not {self.name!r}.")
        if self.api not in (None, "chat", "responses"):
            raise DefinitionError(f'`api` is "chat" or "responses", not {self.api!r}.')
        if not isinstance(self.settings, Mapping):
            given = type(self.settings).__name__
            raise DefinitionError(f'Model "{self.name}" needs a dict as its `settings`, not a {given}.')
        rate = self.per_second
        if rate is not None and (
            isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 < rate < math.inf
        ):
            raise DefinitionError(f'`per_second` of model "{self.name}" must be a number above zero, not {rate!r}.')
        if self.provider is not None and (problem := self._provider_problem()):
            raise DefinitionError(f'Model "{self.name}" {problem}')

    def _provider_problem(self) -> str | None:
        provider = self.provider
        if self.api:
            return "has both `provider` and `api`, which is for the openai client. Take one out."
        if isinstance(provider, str):
            choices = f"Use one of {', '.join(_PROVIDERS)}, or leave it out for OpenAI and servers like it."
            return None if provider in _PROVIDERS else f'has the unknown provider "{provider}". {choices}'
        if self.client is not None:
            return "has both a provider object and a `client`. Give the client to the provider."
        if is_pydantic_ai(provider):
            other = getattr(provider, "model_name", self.name)
            return None if other == self.name else f'was given Pydantic AI\'s model "{other}". Use one name for both.'
        name, reply = getattr(provider, "name", None), getattr(provider, "reply", None)
        if name and isinstance(name, str) and inspect.iscoroutinefunction(reply) and not isinstance(provider, type):
            return None
        given = f"the class {provider.__name__}" if isinstance(provider, type) else f"a {type(provider).__name__}"
        return (
            f"was given {given} as its provider. Give a provider's name, a Pydantic AI provider, or an object with a "
            '`name` and an `async def reply`. An SDK\'s client goes in `client`, as in provider="anthropic", client=...'
        )


def is_pydantic_ai(provider: object) -> bool:
    """Whether it is one of Pydantic AI's providers or models, which are too slow to import for `isinstance`."""
    homes = ("pydantic_ai.providers", "pydantic_ai.models")
    return any(kind.__module__.startswith(homes) for kind in type(provider).__mro__)


def as_model(model: Model | str) -> Model:
    return model if isinstance(model, Model) else Model(model)


@dataclass(frozen=True)
class Notice:
    """What an `on_ask` hook is given.

    Attributes:
        event: What has happened to the ask.
        session_id: The session's id.
        program: Its program's name.
        ask: The ask.
        idempotency_key: The hook may run again after a kill, with the same key.
    """

    event: Literal["opened", "deadline_near", "escalated"]
    session_id: str
    program: str
    ask: OpenAsk
    idempotency_key: str


Hook = Callable[[Notice], object]
"""What `on_ask` takes: a function, async or not, of a `Notice`."""
