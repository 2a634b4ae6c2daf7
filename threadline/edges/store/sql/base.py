"""What the SQL databases do alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from threadline.edges.store.rows import Change, Row, Rows, Table
from threadline.edges.store.sql import migrating, statements
from threadline.edges.store.sql.connection import Querying, Transaction
from threadline.errors import Unexpected

T = TypeVar("T")


class SqlDatabase(Querying, ABC):
    name: str
    clock: str  # the query behind `now`

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    @abstractmethod
    def commit(self, work: Callable[[Transaction], T], durable: bool) -> T:
        """Do it in a transaction, which others may share. It may be called again after a rollback."""

    def count(self, rows: Rows) -> int:
        return int(self.query(*statements.count(rows, self.dialect))[0][0])

    def write(self, changes: Sequence[Change], durable: bool = False) -> list[int]:
        made = [(change, statements.of_change(change, self.dialect)) for change in changes]

        def work(transaction: Transaction) -> list[int]:
            counts = []
            for change, statement in made:
                counts.append(
                    len(transaction.query(*statement)) if change.kind == "hold" else transaction.execute(*statement)
                )
                if change.expected not in (None, counts[-1]):
                    raise Unexpected(change)
            return counts

        return self.commit(work, durable) if made else []

    def now(self) -> float:
        return float(self.query(self.clock)[0][0])

    def tables(self) -> list[Table]:
        return migrating.tables(self)

    def is_newer(self) -> bool:
        return migrating.is_newer(self)

    def require_usable(self, part: str) -> None:
        migrating.require_usable(self, self.name, part)
