"""The stores as an operator handles them: interrupted, backed up and restored while workers are connected."""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import Protocol

from tests.chaos.timeline import Kind
from tests.mongodb import MongoDB
from tests.postgres import Postgres
from tests.redis_server import DURABLE, Redis


class Operated(Protocol):
    """Every call blocks."""

    interruption: Kind

    def interrupt(self, rng: random.Random) -> None: ...

    def back_up(self) -> None: ...

    def restore(self) -> None: ...


class SqliteStore:
    interruption: Kind = "stall"

    def __init__(self, path: Path) -> None:
        self._path, self._backup = path, path.with_name("backup.db")

    def interrupt(self, rng: random.Random) -> None:
        with closing(sqlite3.connect(self._path, timeout=60)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            time.sleep(rng.choice([0.5, 1, 2, 6]))

    def back_up(self) -> None:
        _copy(self._path, self._backup)

    def restore(self) -> None:
        _copy(self._backup, self._path)


def _copy(source: Path, target: Path) -> None:
    """What the `sqlite3` shell's `.backup` and `.restore` do."""
    with closing(sqlite3.connect(source, timeout=60)) as read, closing(sqlite3.connect(target, timeout=60)) as written:
        read.backup(written)


class PostgresStore(Postgres):
    interruption: Kind = "outage"

    def interrupt(self, rng: random.Random) -> None:
        self.stop(signal.SIGQUIT)
        self.start()

    def back_up(self) -> None:
        options = ["-d", self.url(), "-D", self._folder / "backup", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        subprocess.run([*self._prefix, self._programs / "pg_basebackup", *options], cwd=self._folder, check=True)

    def restore(self) -> None:
        """The server crashes, and the copy takes its address, as a replica does in a failover."""
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self._folder / "data")
        (self._folder / "backup").rename(self._folder / "data")
        self.start()

    def dump(self, path: Path) -> None:
        subprocess.run([self._programs / "pg_dump", "-d", self.url(), "-f", path], check=True)


class _Files:
    """A server whose backup is a copy of its folder `data`. It is interrupted with SIGKILL."""

    interruption: Kind = "outage"

    def interrupt(self, rng: random.Random) -> None:
        self.stop()
        self.start()

    def back_up(self) -> None:
        self.dump(self._folder / "backup")

    def restore(self) -> None:
        self.stop()
        shutil.rmtree(self._folder / "data")
        (self._folder / "backup").rename(self._folder / "data")
        self.start()


class MongoStore(_Files, MongoDB):
    def url(self, database: str = "store", user: str = "app") -> str:
        return super().url(database, user)

    def dump(self, path: Path) -> None:
        """As a snapshot of its disk would be."""
        os.kill(self._child.pid, signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self._child.pid, os.WSTOPPED | os.WNOWAIT)
            shutil.copytree(self._folder / "data", path)
        finally:
            os.kill(self._child.pid, signal.SIGCONT)


class RedisStore(_Files, Redis):
    def __init__(self) -> None:
        super().__init__(f"{DURABLE}\nauto-aof-rewrite-percentage 0")  # so that its files are only added to

    def dump(self, path: Path) -> None:
        shutil.copytree(self._folder / "data", path)


SERVERS = {"postgresql": PostgresStore, "mongodb": MongoStore, "redis": RedisStore}
