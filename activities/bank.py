"""A small bank in SQLite. It stands for your own, and every call to it is safe to repeat."""

from decimal import Decimal
from typing import Literal, NamedTuple

from activities.database import transaction

Status = Literal["held", "sent", "paid", "released"]

SCHEMA = "CREATE TABLE IF NOT EXISTS holds (key TEXT PRIMARY KEY, id TEXT, invoice TEXT, amount TEXT, status TEXT);"


class Hold(NamedTuple):
    id: str
    invoice: str
    amount: Decimal
    status: Status


def hold(invoice: str, amount: Decimal, *, key: str) -> str:
    """Set money aside, and return the hold's id. A second call with the same key returns the first hold."""
    with transaction("bank.db", SCHEMA) as db:
        [number] = db.execute("SELECT count(*) + 1 FROM holds").fetchone()
        row = [key, f"{invoice}.{number}", invoice, str(amount)]
        db.execute("INSERT OR IGNORE INTO holds VALUES (?, ?, ?, ?, 'held')", row)
        return str(db.execute("SELECT id FROM holds WHERE key = ?", [key]).fetchone()[0])


def send(hold: str) -> Status:
    return _move(hold, "sent", "held")


def settle(hold: str) -> Status:
    return _move(hold, "paid", "sent")


def release(hold: str) -> Status:
    """Free the money, and recall a payment that is on its way. One that is paid stays paid."""
    return _move(hold, "released", "held", "sent")


def holds() -> list[Hold]:
    with transaction("bank.db", SCHEMA) as db:
        rows = db.execute("SELECT id, invoice, amount, status FROM holds ORDER BY rowid")
        return [Hold(id, invoice, Decimal(amount), status) for id, invoice, amount, status in rows]


def _move(hold: str, to: Status, *only_from: Status) -> Status:
    """Returns the status that the hold then has."""
    with transaction("bank.db", SCHEMA) as db:
        status: Status = db.execute("SELECT status FROM holds WHERE id = ?", [hold]).fetchone()[0]
        if status not in only_from:
            return status
        db.execute("UPDATE holds SET status = ? WHERE id = ?", [to, hold])
        return to
