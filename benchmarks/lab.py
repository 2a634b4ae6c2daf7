"""A fresh Temporal server, model, collector and store for one run, and the checks that its work was done."""

import asyncio
import inspect
import json
import os
import re
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from benchmarks.workload import LEDGER
from threadline import Client
from threadline.edges.devserver.processes import LOOPBACK, Child, free_port, is_listening
from threadline.edges.devserver.server import DevServer
from threadline.edges.devserver.temporal_cli import SETTING
from threadline.journal.entries import Faulted
from threadline.testing import WorkerProcess

ROOT = Path(__file__).resolve().parent.parent

_SETTINGS = ("TEMPORAL_", "THREADLINE_", "OPENAI_", "OTEL_", "LANGSMITH_", "LANGCHAIN_", "DBOS")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class WorkNotDone(Exception):
    """A run's figures mean nothing, because it didn't do its job."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise WorkNotDone(problem)


async def until(condition: Callable[[], Any], what: str, seconds: float = 120, every: float = 0.05) -> Any:
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        require(time.monotonic() < deadline, f"Gave up waiting for {what} after {seconds:g} s.")
        await asyncio.sleep(every)


def forget_settings() -> None:
    """So that no run reaches the user's own server, store, model or tracing backend."""
    for name in [name for name in os.environ if name.startswith(_SETTINGS) and name != SETTING]:
        del os.environ[name]


class Server(DevServer):
    @property
    def pid(self) -> int:
        assert self._child is not None
        return self._child.pid

    def counter(self, name: str, by: str, **only: str) -> Counter[str]:
        """One of the server's own metrics, added up by a label. It is up to a second old."""
        port = re.search(r"Metrics: +http://[^:]+:(\d+)", self.log.read_text())
        assert port is not None
        with _DIRECT.open(f"http://{LOOPBACK}:{port[1]}/metrics", timeout=120) as reply:
            found = re.findall(rf"^{name}\{{(.*)\}} (\S+)$", reply.read().decode(), re.MULTILINE)
        counts: Counter[str] = Counter()
        for text, count in found:
            labels = dict(re.findall(r'(\w+)="(.*?)"', text))
            if only.items() <= labels.items():
                counts[labels[by]] += int(float(count))
        return counts


class Lab:
    def __init__(self, folder: Path, stack: ExitStack, store: str | None) -> None:
        self.folder, self._stack = folder, stack
        self.home, self.ledger_file = folder / "home", folder / "ledger"
        self.home.mkdir()
        self.ledger_file.touch()
        self._port = free_port()
        self._url = f"http://{LOOPBACK}:{self._port}"
        self.store = store or f"sqlite:{self.home / 'store.db'}"
        self.server = Server(folder / "temporal", free_port(), ui=False)
        self.env = os.environ | {
            "PYTHONPATH": str(ROOT),
            "NO_PROXY": LOOPBACK,
            "TEMPORAL_ADDRESS": self.server.address,
            "TEMPORAL_CONFIG_FILE": os.devnull,
            "THREADLINE_HOME": str(self.home),
            "THREADLINE_STORE": self.store,
            "OPENAI_BASE_URL": f"{self._url}/v1",
            "OPENAI_API_KEY": "scripted",
            "OTEL_EXPORTER_OTLP_ENDPOINT": self._url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            LEDGER: str(self.ledger_file),
        }

    def start(self, temporal: bool = True) -> None:
        backend = self.spawn("benchmarks.backend", str(self._port))
        if temporal:
            self._stack.callback(self.server.kill)
            self.server.start()
        require(backend.wait_until(lambda: is_listening(LOOPBACK, self._port), 120), backend.output)

    def spawn(self, module: str, *arguments: str) -> Child:
        child = Child([sys.executable, "-m", module, *arguments], self.folder / f"{module}.log", self.env, self.folder)
        self._stack.callback(child.kill)
        return child

    def worker(self, app: str = "benchmarks.programs") -> WorkerProcess:
        """`threadline worker`, with default settings."""
        worker = WorkerProcess(app, self.env, self.folder)
        self._stack.callback(worker.kill)
        return worker.start()

    def client(self) -> Client:
        client = Client(self.server.address, self.store)
        self._stack.callback(client.close)
        return client

    def ledger(self) -> list[list[str]]:
        return [line.split() for line in self.ledger_file.read_text().split("\n")[:-1]]

    def seen(self, what: str) -> dict[str, Any]:
        """The backend's own record of `calls` or `spans`."""
        with _DIRECT.open(f"{self._url}/{what}", timeout=120) as reply:
            return json.load(reply)

    async def whole_traces(self, client: Client, sessions: list[str], seconds: float = 120) -> int:
        """Check that the collector has each session as one trace with every span. Returns the number of spans."""
        wanted = {span.span_id for id in sessions for span in await client.session(id).trace()}
        await until(lambda: wanted <= self.seen("spans").keys(), "every span to reach the collector", seconds, 0.25)
        ours = set(sessions)
        spans = {id: span for id, span in self.seen("spans").items() if span["session"] in ours}
        require(spans.keys() == wanted, "The collector has spans that the journal doesn't.")
        require(len({span["trace"] for span in spans.values()}) == len(sessions), "A session has several traces.")
        orphans = [span for span in spans.values() if span["parent"] not in spans]
        require([span["parent"] for span in orphans] == [None] * len(sessions), "A span has lost its parent.")
        return len(spans)


@contextmanager
def laboratory(store: str | None = None) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="threadline-bench-") as folder, ExitStack() as stack:
        yield Lab(Path(folder), stack, store)


def faults(client: Client, sessions: list[str]) -> int:
    """How many attempts ended with no result."""
    journals = (checkpoint for id in sessions for checkpoint in client.store.scan(id))
    return sum(isinstance(entry, Faulted) for checkpoint in journals for entry in checkpoint.entries)
