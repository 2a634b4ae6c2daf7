"""Telling Temporal of calls with effects before they begin, in case the worker and the store's record are lost."""

import threading
from collections.abc import Awaitable, Callable

from threadline.journal import entries as e
from threadline.journal.checkpoint import dump_entries
from threadline.journal.values import dumps

_MAX_LEFT = 64_000  # characters


class Begun:
    """Those of one activity. Any event loop may add to them."""

    def __init__(self, leave: Callable[[str], Awaitable[bool]]) -> None:
        """leave: has the server keep a text, which the workflow gets if the activity is lost."""
        self._leave, self._guard = leave, threading.Lock()
        self._calls: list[tuple[tuple[e.Entry, ...], int]] = []  # each with its size

    async def add(self, *entries: e.Entry) -> bool:
        """The entries of one call. False if the activity has ended at the server."""
        with self._guard:
            self._calls.append((entries, len(dumps(dump_entries(entries)))))
            while sum(size for _, size in self._calls) > _MAX_LEFT:
                self._calls.remove(max(self._calls, key=lambda call: call[1]))
            text = dumps(dump_entries([entry for call, _ in self._calls for entry in call]))
        return await self._leave(text)
