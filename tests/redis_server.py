"""A real Redis to throw away. Neither Debian's build nor conda-forge's has the JSON module, so that has a stand-in."""

import itertools
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.tools import program
from threadline.edges.devserver.processes import Child, free_port

PASSWORD = "open-sesame"
DURABLE = "appendonly yes\nappendfsync always"

_MARK_WRITTEN = """
local text = redis.call('GET', KEYS[1])
if text then redis.call('SET', KEYS[1], (string.gsub(text, '"has_writes": false', '"has_writes": true'))) end
return redis.status_reply('OK')
"""


class Redis:
    def __init__(self, settings=DURABLE):
        self._settings, self._numbers = settings, itertools.cycle(range(1, 1000))
        self._program, self.port = program("redis-server", "conda-forge's redis-server"), free_port()
        self._temporary = tempfile.TemporaryDirectory(prefix="threadline-redis-", ignore_cleanup_errors=True)
        self._folder = Path(self._temporary.name)

    def url(self, user="default"):
        """The user `reader` can only read."""
        return f"redis://{user}:{PASSWORD}@127.0.0.1:{self.port}"

    def __enter__(self):
        (self._folder / "data").mkdir()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._temporary.cleanup()

    def start(self, more="", until="Ready to accept connections"):
        (settings := self._folder / "redis.conf").write_text(
            f'port {self.port}\nbind 127.0.0.1\ndir data\nsave ""\nrequirepass {PASSWORD}\n'
            f"user reader on >{PASSWORD} ~* +@read +@connection\ndatabases 1000\n{self._settings}\n{more}\n"
        )
        child = self.child = Child([self._program, str(settings)], self._folder / "log", cwd=self._folder)
        assert child.wait_until(lambda: until in child.output, 60), child.output

    def stop(self):
        """With SIGKILL."""
        self.child.kill()

    def admin(self, number=0):
        import redis

        return redis.Redis.from_url(f"{self.url()}/{number}")

    @contextmanager
    def database(self):
        """The URL of an empty one."""
        number = next(self._numbers)
        try:
            yield f"{self.url()}/{number}"
        finally:
            with self.admin(number) as client:
                client.flushdb()


def stand_in_for_json(monkeypatch):
    """Have this process's clients keep documents as strings. It covers the three calls that LangGraph's saver makes."""
    from redis.connection import AbstractConnection

    def plain(command):
        match command:
            case ("JSON.SET", key, "$", text):
                return "SET", key, text
            case ("JSON.GET", key, "."):
                return "GET", key
            case ("JSON.MERGE", key, "$", '{"has_writes": true}'):
                return "EVAL", _MARK_WRITTEN, 1, key
        return command

    one, many = AbstractConnection.send_command, AbstractConnection.pack_commands
    monkeypatch.setattr(AbstractConnection, "send_command", lambda self, *c, **options: one(self, *plain(c), **options))
    monkeypatch.setattr(AbstractConnection, "pack_commands", lambda self, all: many(self, [plain(c) for c in all]))
