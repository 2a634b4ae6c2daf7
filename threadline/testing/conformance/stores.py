"""The store under test."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Barrier
from typing import TypeVar

import pytest

from threadline.edges.store import Store, open_store
from threadline.edges.store.reading import exists

T = TypeVar("T")


class WithStore:
    @pytest.fixture
    def store(self, store_url: str) -> Iterator[Store]:
        with closing(open_store(store_url)) as store:
            if used := [table.name for table in store.db.tables() if exists(store.db, table.where())]:
                pytest.fail(f"These tests need an empty store, and {store.db.name} has rows in {used[0]}.")
            yield store


def racing(store_url: str, count: int, work: Callable[[Store, int], T]) -> list[T]:
    """What each of several gets, who start at once with connections of their own, as processes would."""
    together = Barrier(count)

    def run(store: Store, number: int) -> T:
        together.wait(60)
        return work(store, number)

    with ExitStack() as stack, ThreadPoolExecutor(count) as pool:
        return list(
            pool.map(run, [stack.enter_context(closing(open_store(store_url))) for _ in range(count)], range(count))
        )
