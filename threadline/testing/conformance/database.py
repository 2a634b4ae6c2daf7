"""That a database does what `threadline.stores.Database` says."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from random import Random

import pytest

from threadline.edges.store import Store, marks, open_store
from threadline.edges.store.database import written
from threadline.edges.store.layout import CHECKPOINTS, DELTAS, LARGE_VALUES, MARKS, RATES, SESSIONS, TABLES
from threadline.edges.store.reading import value, values
from threadline.edges.store.rows import Change, Table, above, at_least
from threadline.errors import Unexpected, WrongKey
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.testing.conformance.chance import some_change, some_read
from threadline.testing.conformance.model import Model
from threadline.testing.conformance.stores import WithStore, racing

_HOLDER = """
import sys
from threadline.edges.store import open_store
lock = open_store().db.lock(sys.argv[1])
print(lock.is_held(), flush=True)
sys.stdin.read()
"""


class DatabaseTests(WithStore):
    def test_random_reads_and_writes_give_the_models_answers(self, store: Store) -> None:
        chance, model = Random(1), Model()
        for _ in range(250):
            changes = [some_change(chance) for _ in range(chance.randint(1, 4))]
            assert _outcome(store.db.write, changes) == _outcome(model.write, changes), changes
            for rows in (SESSIONS.where().by("id"), some_read(chance), some_read(chance)):
                assert store.db.find(rows, *SESSIONS.columns) == model.find(rows, *SESSIONS.columns), rows[1:]
                assert store.db.count(rows) == model.count(rows), rows[1:]

    def test_every_table_keeps_each_columns_type_and_default(self, store: Store) -> None:
        def described(tables: list[Table]) -> dict[str, object]:
            return {table.name: (dict(table.types), table.key) for table in tables}

        assert described(store.db.tables()) == described(TABLES)
        samples = {str: "é $x", int: 2**31 - 1, float: 1_800_000_000.123456, bytes: b"\x00\xff"}
        for table in TABLES:
            row = {column: samples[kind] for column, kind in table.types.items() if column not in table.defaults}
            assert store.db.write([table.insert(**row)], durable=True) == [1]
            expected = tuple({**table.defaults, **row}[column] for column in table.columns)
            assert repr(store.db.find(table.where(), *table.columns)) == repr([expected])

    def test_a_long_table_is_read_whole_in_order_and_from_any_start(self, store: Store) -> None:
        model = Model()
        for session in ("a", "ab", "b"):
            for start in range(0, 1200, 400):
                added = [{"session": session, "attempt": "1", "position": start + n, "body": b""} for n in range(400)]
                assert store.db.write(changes := [DELTAS.insert_all(added)]) == model.write(changes)
        ordered = DELTAS.where().by(*DELTAS.key)
        for rows in (
            ordered,
            ordered.by(*DELTAS.key, descending=True).after(("b", "1", 99)).first(2000),
            ordered.where(position=at_least(1199)),
            DELTAS.where(attempt="1", position=above(9)).by("position", "session").first(5),
            ordered._replace(starts=[("a", "1", 1198), ("b", "1", 9), ("b", "2", 0)]),
        ):
            assert store.db.find(rows, *DELTAS.key) == model.find(rows, *DELTAS.key)
        assert store.db.count(DELTAS.where(attempt="1")) == 3600
        assert store.db.write([DELTAS.where(session="a").delete()]) == [1200]

    def test_the_largest_value_is_kept_compared_replaced_and_deleted(self, store: Store) -> None:
        db, row = store.db, LARGE_VALUES.where(session="s", hash="h")
        first, second = Random(1).randbytes(MAX_VALUE_BYTES + 64), Random(2).randbytes(5 * 2**20)
        db.write([LARGE_VALUES.insert(session="s", hash="h", body=first)])
        assert db.write([row.where(body=second).update(body=b"")]) == [0]
        db.scrub(thorough=False)
        assert bool(value(db, row, "body") == first)
        assert db.write([row.where(body=first).update(body=second)]) == [1]
        db.scrub(thorough=False)
        assert bool(value(db, row, "body") == second)
        assert (db.write([row.delete()]), value(db, row, "body")) == ([1], None)

    def test_of_rivals_one_wins_whole_and_the_others_can_read_it(self, store: Store, store_url: str) -> None:
        store.db.write([RATES.insert(model="m", turn_at=0.0)])

        def add(own: Store, number: int) -> None:
            last = -1.0
            while (seen := value(own.db, RATES.where(model="m"), "turn_at")) < 60:
                assert seen > last
                added = CHECKPOINTS.insert(session=str(number), seq=int(last := seen), hash="", body=b"")
                written(own.db, added, RATES.where(model="m", turn_at=seen).update(turn_at=seen + 1).expecting(1))

        racing(store_url, 4, add)
        assert sorted(values(store.db, CHECKPOINTS.where(), "seq")) == list(range(60))

    def test_those_who_hold_a_row_take_turns(self, store: Store, store_url: str) -> None:
        store.db.write([RATES.insert(model="m", turn_at=0.0)])

        def claim(own: Store, number: int) -> None:
            for kind in map(str, range(20)):
                is_free = MARKS.where(kind=kind).hold().expecting(0)
                written(own.db, RATES.where(model="m").hold(), is_free, marks.mark(kind, str(number)))

        racing(store_url, 4, claim)
        assert sorted(map(int, values(store.db, MARKS.where(), "kind"))) == list(range(20))

    def test_many_can_be_the_first_to_use_it(self, store_url: str) -> None:
        assert len(set(racing(store_url, 6, lambda own, _: own.identity.id()))) == 1

    def test_it_is_checked_before_any_use(self, store: Store, store_url: str) -> None:
        marks.leave(store.db, marks.KEY, "0badc0de")
        with closing(open_store(store_url)) as other:
            with pytest.raises(WrongKey):
                other.head("s")
            with pytest.raises(WrongKey):
                marks.leave(other.db, "kind", "name")

    def test_its_clock_is_in_seconds_and_it_opens_again_after_closing(self, store: Store) -> None:
        before = store.db.now()
        store.close()
        assert time.time() - 3600 < before <= store.db.now() < time.time() + 3600

    def test_a_lock_lasts_until_it_is_released_or_its_process_is_killed(self, store: Store, store_url: str) -> None:
        own, other, free = (os.urandom(8).hex()[:15] for _ in range(3))
        lock, env = store.db.lock(own), {**os.environ, "THREADLINE_STORE": store_url}
        command = [sys.executable, "-c", _HOLDER, other]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, text=True) as holder:
            assert holder.stdout and holder.stdout.readline() == "True\n"
            assert lock.is_held() and store.db.locked([own, other, free]) == {own, other}
            holder.kill()
        _until(lambda: store.db.locked([own, other]) == {own})
        lock.release()
        _until(lambda: not store.db.locked([own]))
        store.db.forget_lock(other)


def _outcome(write: Callable[[Sequence[Change]], list[int]], changes: Sequence[Change]) -> list[int] | int:
    try:
        return write(changes)
    except Unexpected as unexpected:
        return [change is unexpected.change for change in changes].index(True)


def _until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
