"""A small shop in SQLite. It stands for your own systems, and knows nothing of agents."""

import sqlite3
from contextlib import AbstractContextManager
from decimal import Decimal

from pydantic import BaseModel

from activities import database

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, cents INTEGER, status TEXT);
CREATE TABLE IF NOT EXISTS ledger (key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER);
CREATE TABLE IF NOT EXISTS complaints (id TEXT PRIMARY KEY, outcome TEXT);
INSERT OR IGNORE INTO orders VALUES
    ('A-1001', 'Espresso grinder', 12000, 'delivered'),
    ('A-1002', 'Paper filters', 1850, 'delivered'),
    ('A-1003', 'Gooseneck kettle', 6400, 'shipped');
"""


class ShopError(Exception):
    """The shop declines, and says why."""


class Order(BaseModel):
    id: str
    item: str
    status: str
    paid: Decimal
    refunded: Decimal


class Refund(BaseModel):
    key: str
    order_id: str
    amount: Decimal


def transaction() -> AbstractContextManager[sqlite3.Connection]:
    return database.transaction("shop.db", SCHEMA)


def order(order_id: str) -> Order:
    with transaction() as db:
        return _order(db, order_id)


def refund(order_id: str, amount: Decimal, *, key: str) -> Refund:
    """Pay back `amount`. A second call with the same key pays nothing, and returns the first refund."""
    with transaction() as db:
        if made := db.execute("SELECT order_id, cents FROM ledger WHERE key = ?", [key]).fetchone():
            return Refund(key=key, order_id=made[0], amount=_dollars(made[1]))
        found = _order(db, order_id)
        if amount > (left := found.paid - found.refunded):
            raise ShopError(f"Order {order_id} has only {left} left to refund.")
        if amount <= 0 or amount != round(amount, 2):
            raise ShopError(f"A refund must be above zero and in whole cents, not {amount}.")
        db.execute("INSERT INTO ledger VALUES (?, ?, ?)", [key, order_id, cents := int(amount * 100)])
        return Refund(key=key, order_id=order_id, amount=_dollars(cents))


def ledger() -> list[Refund]:
    with transaction() as db:
        rows = db.execute("SELECT key, order_id, cents FROM ledger ORDER BY rowid")
        return [Refund(key=key, order_id=order_id, amount=_dollars(cents)) for key, order_id, cents in rows]


def file_complaint(complaint_id: str, outcome: str) -> None:
    with transaction() as db:
        db.execute("INSERT OR REPLACE INTO complaints VALUES (?, ?)", [complaint_id, outcome])


def _order(db: sqlite3.Connection, order_id: str) -> Order:
    row = db.execute("SELECT item, status, cents FROM orders WHERE id = ?", [order_id]).fetchone()
    if row is None:
        raise ShopError(f"There is no order {order_id}.")
    item, status, paid = row
    [back] = db.execute("SELECT coalesce(sum(cents), 0) FROM ledger WHERE order_id = ?", [order_id]).fetchone()
    return Order(id=order_id, item=item, status=status, paid=_dollars(paid), refunded=_dollars(back))


def _dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)
