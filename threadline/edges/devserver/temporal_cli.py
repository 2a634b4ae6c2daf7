"""Finds the `temporal` program, and installs it if the machine has none."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import platformdirs

from threadline.errors import SettingError, explain

SETTING = "THREADLINE_TEMPORAL_CLI"
_PROGRAM = "temporal.exe" if sys.platform == "win32" else "temporal"


def find_cli() -> Path:
    """The one that the setting names, else the one on PATH, else a copy in the user's cache folder."""
    if chosen := os.environ.get(SETTING):
        if found := shutil.which(os.path.expanduser(chosen)):
            return Path(found).absolute()
        raise SettingError(f"{SETTING} is {chosen!r}, which is not a program that can be run. Fix or unset it.")
    if found := shutil.which("temporal"):
        return Path(found).absolute()
    cached = platformdirs.user_cache_path("threadline") / _PROGRAM
    if not cached.exists():
        try:
            _install(cached)
        except (OSError, RuntimeError) as error:
            raise SettingError(
                f"The Temporal CLI is not on this machine, and installing it failed: {error}\n"
                f"Install it (https://docs.temporal.io/cli), then put `temporal` on PATH or set {SETTING}."
            ) from None
    return cached


def _install(target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / "install.lock").open("w") as lock:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():  # another process installed it while this one waited
            return
        problems: list[str] = []
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        for source in ("conda-forge", "Temporal's download site") if conda else ("Temporal's download site",):
            print(f"Installing the Temporal CLI from {source} into {target.parent} (once) ...", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=target.parent, prefix="install-") as name:
                try:
                    program = _from_conda(conda, Path(name)) if conda and not problems else _from_sdk(Path(name))
                    # The program needs nothing beside it, and a rename never leaves half of one.
                    program.resolve().replace(target)
                    return
                except (OSError, RuntimeError, subprocess.TimeoutExpired) as error:
                    problems.append(f"\n  {source}: {explain(error)}")
        raise RuntimeError("".join(problems))


def _from_conda(conda: str, folder: Path) -> Path:
    prefix = folder / "env"
    command = [conda, "create", "-y", "-q", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
    done = subprocess.run(
        [*command, "temporalio-cli"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    program = next(prefix.glob(f"**/bin/{_PROGRAM}"), None)
    if done.returncode or program is None:
        raise RuntimeError(" ".join((done.stderr or done.stdout).split())[-300:] or "it installed nothing")
    return program


def _from_sdk(folder: Path) -> Path:
    from temporalio.testing import WorkflowEnvironment

    async def download() -> None:  # the SDK downloads only as a part of starting a server
        await (await WorkflowEnvironment.start_local(download_dest_dir=str(folder))).shutdown()

    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        failure = thread.submit(asyncio.run, download()).exception()
    # A server that was slow to start was downloaded all the same.
    with suppress(StopIteration):
        return next(path for path in folder.glob("temporal*") if path.suffix != ".downloading")
    raise RuntimeError(str(failure or "it downloaded nothing"))
