"""Where the shop and the bank keep their data."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_data_dir


@contextmanager
def transaction(file: str, schema: str) -> Iterator[sqlite3.Connection]:
    """Hold the write lock, so that two callers can't both pass one check."""
    folder = Path(os.environ.get("THREADLINE_HOME") or user_data_dir("threadline")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / file, timeout=60)) as db, db:
        db.executescript(f"BEGIN IMMEDIATE; {schema}")
        yield db
