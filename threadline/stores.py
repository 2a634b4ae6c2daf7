"""What a store of your own is written with. `threadline.testing.conformance` tests one."""

from threadline.edges.store.database import Check, Database, Lock, Reader
from threadline.edges.store.fixed_layout import FixedLayout, require_version
from threadline.edges.store.layout import TABLES, VERSION
from threadline.edges.store.rows import Change, Condition, Index, Row, Rows, Table
from threadline.errors import Unexpected

__all__ = [
    "TABLES",
    "VERSION",
    "Change",
    "Check",
    "Condition",
    "Database",
    "FixedLayout",
    "Index",
    "Lock",
    "Reader",
    "Row",
    "Rows",
    "Table",
    "Unexpected",
    "require_version",
]
