"""A real MongoDB to throw away."""

import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.tools import program
from threadline.edges.devserver.processes import Child, free_port

PASSWORD = "open-sesame"


class MongoDB:
    def __init__(self, replica_set=True):
        self._program, self.port = program("mongod", "conda-forge's mongodb"), free_port()
        self._temporary = tempfile.TemporaryDirectory(prefix="threadline-mongodb-", ignore_cleanup_errors=True)
        self._folder, self._replica_set = Path(self._temporary.name), replica_set

    def url(self, database="", user="threadline"):
        """The user `reader` can only read, and `app` has `readWrite` and no other role."""
        return f"mongodb://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}?authSource=admin"

    def admin(self):
        from pymongo import MongoClient

        return MongoClient(self.url("", "threadline"))

    def __enter__(self):
        from pymongo import MongoClient

        (self._folder / "data").mkdir()
        (self._folder / "key").write_text(uuid.uuid4().hex)
        (self._folder / "key").chmod(0o600)
        self._launch()
        # Until it has a user, it lets a client on this machine make one.
        with MongoClient("127.0.0.1", self.port, directConnection=True) as client:
            if self._replica_set:
                members = [{"_id": 0, "host": f"127.0.0.1:{self.port}"}]
                client.admin.command("replSetInitiate", {"_id": "tests", "members": members})
            self._until_writable()
            client.admin.command("createUser", "threadline", pwd=PASSWORD, roles=["root"])
        with self.admin() as client:
            for user, role in (("reader", "readAnyDatabase"), ("app", "readWriteAnyDatabase")):
                client.admin.command("createUser", user, pwd=PASSWORD, roles=[role])
        return self

    def __exit__(self, *_):
        self.stop()
        self._temporary.cleanup()

    def start(self):
        self._launch()
        self._until_writable()

    def _launch(self):
        options = ["--port", self.port, "--bind_ip", "127.0.0.1", "--nounixsocket", "--dbpath", self._folder / "data"]
        options += ["--auth", "--wiredTigerCacheSizeGB", 1, "--setParameter", "diagnosticDataCollectionEnabled=false"]
        options += ["--replSet", "tests", "--keyFile", self._folder / "key"] if self._replica_set else []
        child = self._child = Child([self._program, *map(str, options)], self._folder / "log")
        assert child.wait_until(lambda: "Waiting for connections" in child.output, 120), child.output

    def _until_writable(self):
        from pymongo import MongoClient

        with MongoClient("127.0.0.1", self.port, directConnection=True) as client:
            assert self._child.wait_until(lambda: client.admin.command("hello")["isWritablePrimary"], 120)

    def stop(self):
        """With SIGKILL."""
        self._child.kill()

    @contextmanager
    def database(self):
        """The URL of a new one."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        try:
            yield self.url(name, "app")
        finally:
            with self.admin() as client:
                client.drop_database(name)
