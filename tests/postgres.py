"""A real PostgreSQL to throw away."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import SIGINT, SIGQUIT

import psycopg

from threadline.edges.devserver.processes import Child, free_port

PASSWORD = "open-sesame"

# PostgreSQL won't run as root. Changing user clears the request to die with the parent, so it is made again.
_AS_USER = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
os.setgroups([]), os.setgid(int(sys.argv[2])), os.setuid(int(sys.argv[1]))
if sys.platform == "linux":
    libc.prctl(1, 3)
os.execv(sys.argv[3], sys.argv[3:])
"""


def _programs():
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name), reverse=True)
    folders = [Path(on_path).resolve().parent] if on_path else debian
    found = next((folder for folder in folders if (folder / "initdb").exists()), None)
    assert found, "These tests need PostgreSQL's server programs, on PATH or under /usr/lib/postgresql."
    return found


class Postgres:
    def __init__(self, fsync=False):
        self._fsync = fsync
        self._programs, self.port = _programs(), free_port()
        self._temporary = tempfile.TemporaryDirectory(prefix="threadline-postgres-", ignore_cleanup_errors=True)
        self._folder = Path(self._temporary.name)
        self._prefix = []
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._prefix = [sys.executable, "-I", "-S", "-c", _AS_USER, str(user.pw_uid), str(user.pw_gid)]

    def url(self, database="postgres"):
        return f"postgresql://threadline:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def __enter__(self):
        (secret := self._folder / "password").write_text(PASSWORD)
        secret.chmod(0o644)
        options = ["-U", "threadline", "--pwfile", secret, "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N"]
        done = subprocess.run(self._command("initdb", *options), cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(SIGQUIT)
        self._temporary.cleanup()

    def _command(self, program, *options):
        return [*self._prefix, str(self._programs / program), "-D", str(self._folder / "data"), *map(str, options)]

    def start(self):
        options = ["-p", self.port, "-h", "127.0.0.1", "-k", "", "-N", 300, "-c", f"fsync={self._fsync}"]
        child = self._child = Child(self._command("postgres", *options), self._folder / "log", cwd=self._folder)
        assert child.wait_until(lambda: "ready to accept connections" in child.output, 120), child.output

    def stop(self, signal=SIGINT):
        """SIGINT is a fast shutdown. After SIGQUIT the next start recovers as from a crash."""
        if self._child.running:
            with suppress(ProcessLookupError):
                os.kill(self._child.pid, signal)
        self._child.wait_until(lambda: False, 60)

    def run(self, sql):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    @contextmanager
    def database(self):
        """The URL of a new one, whose text sorts as a language's does, as most servers' will."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        try:
            self.run(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
        except (psycopg.errors.SyntaxError, psycopg.errors.FeatureNotSupported):  # before 15, or built without ICU
            self.run(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self.run(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
