"""Every error that your code can catch. A message names the cause and, where there is one, the way out."""

from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from threadline.credentials import masked


class ThreadlineError(Exception):
    """The root of the tree. The command line prints these as one message, with no traceback."""


class DefinitionError(ThreadlineError):
    """A tool, agent or graph is declared wrongly."""


class SettingError(ThreadlineError):
    """A setting has a value that can't be used, or needs an extra that isn't installed."""


class Refused(ThreadlineError):
    """A request was not carried out, and changed nothing."""


class NotFound(Refused):
    """There is no such session, program, ask or checkpoint."""


class ServerUnavailable(ThreadlineError):
    """The Temporal server can't be reached."""


class Unconfirmed(ServerUnavailable):
    """The server didn't answer a request, and may have it all the same. Look at the session before you send again."""


class NoWorker(ThreadlineError):
    """No worker is running. What was sent is kept, and is handled once one starts."""


class StoreError(ThreadlineError):
    """The store can't be used as it is."""


class StoreUnavailable(StoreError):
    """The store is locked or unreachable. Trying again later can help."""


class DamagedJournal(StoreError):
    """A journal lacks a checkpoint, or holds one that was altered.

    Attributes:
        problem: The message without its advice.
    """

    def __init__(self, problem: str = "", advice: str = "") -> None:
        super().__init__(f"{problem} {advice}" if advice else problem)
        self.problem = problem


class NewerFormat(StoreError):
    """A newer release wrote something that this one would misread. Nothing is damaged, and nothing was changed."""


class WrongStore(StoreError):
    """The session belongs to another store, or the store to another Temporal namespace. Nothing was changed."""


class WrongKey(StoreError):
    """Something was encrypted with a key that this process lacks."""


class Unexpected(Exception):
    """A store of your own raises this when a change touches another number of rows than it expected.

    The whole write has then changed nothing. threadline handles it, so no other call raises it.

    Args:
        change: The `threadline.stores.Change` that went wrong.
    """

    def __init__(self, change: Any) -> None:  # typed loosely, since every layer imports this module
        self.change = change


class ModelFailure(ThreadlineError):
    """A model call gave no reply. `ctx.llm` raises it, and a `Provider` raises it to say what could cure the failure.

    Args:
        fault: A `threadline.types.Fault`, with the cause and the remedy. It is kept as `fault`.
    """

    def __init__(self, fault: Any) -> None:
        self.fault = fault.model_copy(update={"message": masked(fault.message)})
        super().__init__(self.fault.message)


class EmbeddingFailed(ThreadlineError):
    """The embedding endpoint gave no vectors, so memories can't be searched by meaning."""


class MemoryConflict(ThreadlineError):
    """A conditional `put` found another version than the one that it expected."""


class ToolError(ThreadlineError):
    """Raise this in a tool to give the model the message as the call's result. It is never retried."""


class Blocked(ThreadlineError):
    """Raise this in `check_input` or `check_output` to stop the message.

    Args:
        reply: What the customer gets instead. Default: "Sorry, I can't help with that."
    """

    def __init__(self, reply: str = "") -> None:
        self.reply = str(reply) if reply and str(reply).strip() else "Sorry, I can't help with that."
        super().__init__(self.reply)


class InvalidArguments(ThreadlineError, ValueError):
    """Arguments don't fit a tool's parameters. The message is worded for the model."""


class Unsettled(BaseException):
    """`ctx.once` ends the attempt with this, so that a person can say what happened to a call. Let it pass.

    Like `asyncio.CancelledError`, it isn't an `Exception`, so that `except Exception` doesn't hide it.
    """


class Paused(BaseException):
    """A call of a hosted program has to wait, as for an approval, and this unwinds the code around it. Let it pass.

    Like `asyncio.CancelledError`, it isn't an `Exception`, so that `except Exception` doesn't hide it.
    """


class ForkWarning(UserWarning):
    """A fork may run again a step that has effects."""


def missing_extra(what: str, extra: str) -> str:
    """The message for something that needs an extra which isn't installed."""
    install = f'pip install ".[{extra}]"'
    return f'{what} needs threadline\'s "{extra}" extra. Install threadline again with it, in its clone: {install}'


def explain(error: BaseException) -> str:
    """One line that says what went wrong, without the credentials of any URL that it quotes."""
    return masked(_in_words(error))


def _in_words(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" if problem["loc"] else problem["msg"]
            for problem in error.errors()[:10]
        )
        return "; ".join(problems)
    if isinstance(error, ThreadlineError):
        return str(error)
    with suppress(Exception):  # its own `__str__` may fail
        if text := str(error):
            return f"{type(error).__name__}: {text}"
    return type(error).__name__
