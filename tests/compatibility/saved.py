"""Finds and opens what releases have saved."""

import gzip
import json
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from tests.compatibility import native
from tests.compatibility.readings import read_details, read_everything
from threadline import Client
from threadline.testing import Server, worker

RELEASES = sorted(Path(__file__).parent.glob("format_*"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
since_format_2 = pytest.mark.parametrize(
    "release", [path for path in RELEASES if path.name != "format_1"], ids=lambda path: path.name
)


def read(path):
    """The file's bytes, whether it was saved as it is or with gzip."""
    return path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())


def histories(release):
    """Each run's session id and JSON."""
    paths = sorted((release / "histories").iterdir())
    return [(path.name.split(".")[0], read(path.with_name(path.name.removesuffix(".gz"))).decode()) for path in paths]


def restore(release, name, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(read(release / name))
    monkeypatch.setenv("THREADLINE_STORE", f"sqlite:///{tmp_path / name}")
    if name == "encrypted.db":
        monkeypatch.setenv("THREADLINE_ENCRYPTION_KEY", (release / "test-key.txt").read_text().strip())


def restore_native(release, kind, url, monkeypatch):
    native.load(kind, url, read(release / native.FILES[kind]).decode())
    monkeypatch.setenv("THREADLINE_STORE", url)


async def assert_same_readings(release, url=None):
    with closing(Client(store=url)) as client:
        assert await read_everything(client) == json.loads(read(release / "readings.json"))
        if release.name != "format_1":
            assert await read_details(client) == json.loads(read(release / "details.json"))


@asynccontextmanager
async def on_a_new_server(programs, monkeypatch):
    """Yields the client of a worker for the programs, on a Temporal server that has no workflows."""
    with Server() as server:
        monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
        async with worker(*programs) as client:
            with closing(client):
                yield client


def use_model(model, script, monkeypatch):
    model.script = script
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
