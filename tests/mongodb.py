"""A real MongoDB to throw away."""

import tempfile
from pathlib import Path

from tests.tools import program
from threadline.edges.devserver.processes import Child, free_port

PASSWORD = "open-sesame"


class MongoDB:
    def __init__(self):
        self._program, self.port = program("mongod", "conda-forge's mongodb"), free_port()
        self._temporary = tempfile.TemporaryDirectory(prefix="threadline-mongodb-", ignore_cleanup_errors=True)
        self._folder = Path(self._temporary.name)

    def url(self, database="", user="threadline"):
        """The user `reader` can only read."""
        return f"mongodb://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}?authSource=admin"

    def __enter__(self):
        from pymongo import MongoClient

        self.start()
        # Until it has a user, it lets a client on this machine make one.
        with MongoClient("127.0.0.1", self.port) as client:
            client.admin.command("createUser", "threadline", pwd=PASSWORD, roles=["root"])
        with MongoClient(self.url()) as client:
            client.admin.command("createUser", "reader", pwd=PASSWORD, roles=["readAnyDatabase"])
        return self

    def __exit__(self, *_):
        self.kill()
        self._temporary.cleanup()

    def start(self):
        options = ["--port", self.port, "--bind_ip", "127.0.0.1", "--nounixsocket", "--dbpath", self._folder, "--auth"]
        options += ["--wiredTigerCacheSizeGB", 0.25, "--setParameter", "diagnosticDataCollectionEnabled=false"]
        child = self._child = Child([self._program, *map(str, options)], self._folder / "log")
        assert child.wait_until(lambda: "Waiting for connections" in child.output, 120), child.output

    def kill(self):
        self._child.kill()
