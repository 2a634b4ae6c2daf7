"""Finding and installing the `temporal` program. The installers are stand-ins: nothing is downloaded."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
import pytest
from temporalio.testing import WorkflowEnvironment

from threadline.edges.devserver.temporal_cli import find_cli
from threadline.errors import SettingError


@pytest.fixture
def program(tmp_path, monkeypatch):
    """A machine with nothing on PATH and an empty cache. Returns a function that adds a program."""
    tools = os.path.dirname(shutil.which("mkdir"))
    monkeypatch.delenv("THREADLINE_TEMPORAL_CLI", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(WorkflowEnvironment, "start_local", offline)

    def add(name, script=""):
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH={tools}\ncd {tmp_path}\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return add


async def offline(**_):
    raise RuntimeError("the network is down")


def test_the_setting_comes_before_path(program, monkeypatch):
    on_path, chosen = program("temporal"), program("mine")
    assert find_cli() == on_path
    monkeypatch.setenv("THREADLINE_TEMPORAL_CLI", str(chosen))
    assert find_cli() == chosen
    chosen.unlink()
    with pytest.raises(SettingError, match="THREADLINE_TEMPORAL_CLI"):
        find_cli()


def test_callers_at_the_same_moment_install_once(program, tmp_path, capsys):
    program("mamba", 'echo run >>runs; mkdir -p "$5/bin"; echo whole >"$5/bin/temporal"')
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: find_cli(), range(4)))
    assert [path.read_text() for path in found] == ["whole\n"]
    assert (tmp_path / "runs").read_text() == "run\n"
    assert "Installing the Temporal CLI from conda-forge" in capsys.readouterr().err


def test_the_sdks_download_follows_a_failed_conda(program, monkeypatch):
    async def download(download_dest_dir):
        (Path(download_dest_dir) / "temporal-sdk-python-1").write_text("downloaded")
        raise RuntimeError("the server was slow to start")

    program("conda", "exit 1")
    monkeypatch.setattr(WorkflowEnvironment, "start_local", download)
    assert find_cli().read_text() == "downloaded"


def test_when_every_source_fails_one_error_gives_each_cause(program, tmp_path):
    program("micromamba", "echo no such channel >&2; exit 1")
    with pytest.raises(SettingError, match=r"(?s)no such channel.*network is down.*THREADLINE_TEMPORAL_CLI"):
        find_cli()
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["install.lock"]
