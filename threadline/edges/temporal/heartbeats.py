"""Heartbeats, the backstop for a worker that is frozen or cut off. Temporal Cloud bills each, so they are few.

They come from a thread of their own, so that a step which blocks the event loop isn't taken for lost.
"""

import asyncio
import contextvars
import math
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, AsyncActivityHandle, Client
from temporalio.converter import ActivitySerializationContext
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from threadline.edges import clock

T = TypeVar("T")

_TICK = 0.25
_PER_TIMEOUT = 3


@dataclass(eq=False)
class Beat:
    handle: AsyncActivityHandle
    every: float
    due: float
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    sending: bool = False
    # If the server has given up on an attempt, one with effects still runs to its end and leaves its result.
    abandon: bool = True
    details: tuple[str, ...] = ()


class Heartbeats:
    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal
        self._beats: dict[Beat, asyncio.Task[Any]] = {}
        self._wanted = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="threadline-heartbeats", daemon=True)

    async def keep(self, work: Callable[[Beat], Coroutine[Any, Any, T]]) -> T:
        """Do the current activity's work with heartbeats, and cancel it if its attempt is no longer wanted."""
        if self._thread.ident is None:
            self._thread.start()
        info = activity.info()
        every = info.heartbeat_timeout.total_seconds() / _PER_TIMEOUT if info.heartbeat_timeout else math.inf
        waited = clock.seconds() - info.started_time.timestamp()  # a busy worker gets to it late
        beat = Beat(self._handle(info), every, time.monotonic() + every - max(waited, 0))
        task = asyncio.create_task(work(beat))
        self._beats[beat] = task
        self._wanted.set()
        try:
            while True:
                try:
                    return await asyncio.shield(task)
                except asyncio.CancelledError:
                    # The SDK gives up on heartbeats that a blocked loop kept from it. This thread's went on.
                    cause = activity.cancellation_details()
                    if task.done() or not (cause and (cause.timed_out or cause.not_found)):
                        task.cancel()
                        if cause and cause.worker_shutdown and beat.details:  # the SDK's failure would drop them
                            raise ApplicationError(
                                "It was stopping", *beat.details, category=ApplicationErrorCategory.BENIGN
                            ) from None
                        raise
        finally:
            self._beats.pop(beat, None)

    def _handle(self, info: activity.Info) -> AsyncActivityHandle:
        """It encodes details as the SDK's own heartbeats do, since either may be the last."""
        context = ActivitySerializationContext(
            namespace=self._temporal.namespace,
            workflow_id=info.workflow_id,
            workflow_type=info.workflow_type,
            activity_task_queue=info.task_queue,
            activity_type=info.activity_type,
            activity_id=info.activity_id,
            is_local=False,
        )
        return self._temporal.get_async_activity_handle(task_token=info.task_token).with_context(context)

    async def leave(self, beat: Beat, text: str) -> bool:
        """Have the server keep a text, which the workflow gets if the activity is lost. False if it has ended there."""
        beat.details, sent = (text,), None
        self._on_loop(beat, lambda: activity.heartbeat(*beat.details))
        while sent != (details := beat.details):  # or it might overtake a later one
            try:
                await beat.handle.heartbeat(*details, rpc_timeout=timedelta(seconds=2))
                sent = details
            except AsyncActivityCancelledError:
                return False
            except RPCError as error:
                if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
                    return False
                await asyncio.sleep(_TICK)
        return True

    def close(self) -> None:
        self._closed = True
        self._wanted.set()
        if self._thread.is_alive():
            self._thread.join(5)

    def _serve(self) -> None:
        while self._wanted.wait() and not self._closed:
            asyncio.run(self._beat_while_needed())

    async def _beat_while_needed(self) -> None:
        async with asyncio.TaskGroup() as sends:
            while not self._closed:
                self._wanted.clear()
                await asyncio.sleep(_TICK)
                if not self._beats and not self._wanted.is_set():
                    return
                for beat in self._beats.copy():
                    if not beat.sending and time.monotonic() >= beat.due:
                        beat.due, beat.sending = time.monotonic() + 1, True  # soon again, unless this one arrives
                        sends.create_task(self._send(beat))
        self._wanted.set()

    async def _send(self, beat: Beat) -> None:
        # The SDK has a timer of its own, and cancels an activity that sends no heartbeat through it.
        self._on_loop(beat, lambda: activity.heartbeat(*beat.details))
        try:
            await beat.handle.heartbeat(*beat.details, rpc_timeout=timedelta(seconds=2))
            beat.due += beat.every - 1
        except AsyncActivityCancelledError:
            self._cancel(beat)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                if not beat.abandon:
                    return  # and send no more
                self._cancel(beat)
        except Exception:  # whatever went wrong, the other steps still need their heartbeats
            pass
        beat.sending = False

    def _on_loop(self, beat: Beat, action: Callable[[], object]) -> None:
        if task := self._beats.get(beat):
            with suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(action, context=beat.context)

    def _cancel(self, beat: Beat) -> None:
        if task := self._beats.get(beat):
            self._on_loop(beat, task.cancel)
            self._beats.pop(beat, None)
