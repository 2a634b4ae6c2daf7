"""Keeps a call from leaving its frame by way of a thread, which is given no context variables."""

import contextvars
import threading
import weakref
from collections.abc import Callable
from typing import Any

from threadline.errors import DefinitionError
from threadline.hosts.langgraph.frames import FRAME

_STARTED_IN = "_threadline_frame"


def submit(original: Callable[..., Any], pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Around `ThreadPoolExecutor.submit`."""
    if FRAME.get() is None:
        return original(pool, function, *args, **kwargs)
    context = contextvars.copy_context()
    token = FRAME.set(None)  # a thread that the pool starts now will do others' work too
    try:
        return original(pool, context.run, function, *args, **kwargs)
    finally:
        FRAME.reset(token)


def start(original: Callable[..., None], thread: threading.Thread) -> None:
    """Around `Thread.start`. It isn't given the frame, since it may go on to work for other sessions."""
    if frame := FRAME.get():
        setattr(thread, _STARTED_IN, weakref.ref(frame))
    original(thread)


def refuse_stray(tool: str) -> None:
    """For a call that is in no frame."""
    reference = getattr(threading.current_thread(), _STARTED_IN, None)
    if reference and (frame := reference()) and not frame.execution.is_over:
        raise frame.execution.fail(
            DefinitionError(
                f'"{tool}" is called on a thread that "{frame.node}" started, where it can\'t be recorded or approved. '
                "Use a ThreadPoolExecutor, or give the thread `contextvars.copy_context().run`."
            )
        )
