"""Writes that wait at the same time share one commit, and so one wait for the disk."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

from threadline.edges.store.sql.connection import Transaction
from threadline.errors import StoreUnavailable

T = TypeVar("T")


@dataclass(eq=False)
class _Write:
    work: Callable[[Transaction], Any]
    durable: bool
    end: tuple[Any] | BaseException | None = None


class Grouping:
    """The first thread to come writes for all that are waiting by then."""

    def __init__(self, transaction: Callable[[bool], AbstractContextManager[Transaction]]) -> None:
        self._transaction = transaction
        self._waiting: list[_Write] = []
        self._is_busy = False
        self._changed = threading.Condition()

    def write(self, work: Callable[[Transaction], T], durable: bool) -> T:
        own = _Write(work, durable)
        with self._changed:
            self._waiting.append(own)
            self._changed.wait_for(lambda: own.end is not None or not self._is_busy)
            if group := self._waiting if own.end is None else []:
                self._waiting, self._is_busy = [], True
        if group:
            try:
                self._commit(group)
            finally:
                with self._changed:
                    self._is_busy = False
                    self._changed.notify_all()
        if isinstance(own.end, BaseException):
            raise own.end
        assert own.end
        result: T = own.end[0]
        return result

    def _commit(self, group: list[_Write]) -> None:
        try:
            with self._transaction(any(write.durable for write in group)) as transaction:
                results = [write.work(transaction) for write in group]
        except BaseException as error:
            for write in group:
                if len(group) == 1 or isinstance(error, StoreUnavailable):
                    write.end = error
                else:  # so that only the one at fault fails
                    self._commit([write])
        else:
            for write, result in zip(group, results, strict=True):
                write.end = (result,)
