"""Heartbeats from a thread of their own, so that a step which blocks the event loop isn't taken for dead."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.service import RPCError, RPCStatusCode

_EVERY = 0.5


@dataclass(eq=False)
class Beat:
    token: bytes
    task: "asyncio.Task[Any]"
    last: float = field(default_factory=time.monotonic)
    sending: bool = False
    # If the server has given up on an attempt, one with effects still runs to its end and leaves its result.
    abandon: bool = True


class Heartbeats:
    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal
        self._beats: set[Beat] = set()
        self._wanted = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="threadline-heartbeats", daemon=True)
        self._thread.start()

    @contextmanager
    def keep(self, token: bytes) -> Iterator[Beat]:
        """Heartbeat for the current task, and cancel it if its attempt is no longer wanted."""
        task = asyncio.current_task()
        assert task is not None
        self._beats.add(beat := Beat(token, task))
        self._wanted.set()
        try:
            yield beat
        finally:
            self._beats.discard(beat)

    def close(self) -> None:
        self._closed = True
        self._wanted.set()
        self._thread.join(5)

    def _serve(self) -> None:
        while self._wanted.wait() and not self._closed:
            asyncio.run(self._beat_while_needed())

    async def _beat_while_needed(self) -> None:
        async with asyncio.TaskGroup() as sends:
            while not self._closed:
                self._wanted.clear()
                await asyncio.sleep(_EVERY / 2)
                if not self._beats and not self._wanted.is_set():
                    return
                for beat in self._beats.copy():
                    if not beat.sending and time.monotonic() - beat.last >= _EVERY:
                        beat.last, beat.sending = time.monotonic(), True
                        sends.create_task(self._send(beat))
        self._wanted.set()

    async def _send(self, beat: Beat) -> None:
        handle = self._temporal.get_async_activity_handle(task_token=beat.token)
        try:
            await handle.heartbeat(rpc_timeout=timedelta(seconds=2))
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

    def _cancel(self, beat: Beat) -> None:
        if beat in self._beats:
            self._beats.discard(beat)
            with suppress(RuntimeError):  # its loop has closed
                beat.task.get_loop().call_soon_threadsafe(beat.task.cancel)
