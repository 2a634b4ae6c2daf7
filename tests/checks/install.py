"""Install the last commit elsewhere, from a built wheel and from a git URL, and follow the README with each."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from contextlib import ExitStack
from pathlib import Path

from tests.docs.pages import NO_KEY, README, TUTORIAL
from tests.docs.reader import Reader
from tests.mongodb import MongoDB
from tests.postgres import Postgres
from tests.redis_server import Redis
from tests.support import ROOT
from threadline.edges.devserver.processes import LOOPBACK, free_port
from threadline.edges.store.cipher import SETTING, new_key
from threadline.testing.server import isolate

DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
EXTRAS = [name for name in DECLARED if name not in ("docs", "bench", "dev")]
READY = 'Worker ready on task queue "threadline" with support, jokes, payables. Ctrl-C stops it.'
SERVERS = {"postgres": Postgres, "mongodb": MongoDB, "redis": Redis}


def run(*command: str | Path, cwd: Path, **settings: str) -> str:
    done = subprocess.run(command, cwd=cwd, env=os.environ | settings, capture_output=True, text=True, timeout=900)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build_wheel(folder: Path) -> Path:
    run("git", "clone", ROOT, "source", cwd=folder)
    run(sys.executable, "-m", "build", "--outdir", "dist", "source", cwd=folder)  # by way of the sdist
    [wheel] = folder.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist() if ".dist-info/" not in name}
    if tops != {"threadline"}:
        sys.exit(f"The wheel must install only the threadline package, but holds {tops}.")
    return wheel


def install(venv: Path, url: str, *extras: str) -> None:
    requirement = f"threadline[{','.join(extras)}] @ {url}" if extras else url
    pip = [sys.executable, "-m", "pip", "--python", venv]
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement, cwd=venv.parent)


def follow(folder: Path, venv: Path, *pages: Path, **settings: str) -> None:
    with Reader(folder, venv / "bin", **settings) as reader:
        for page in (NO_KEY, *pages):
            reader.follow(page)


def refund_with_no_key(folder: Path, venv: Path) -> None:
    with Reader(folder, venv / "bin") as reader:
        reader.type("threadline init .")
        reader.type("threadline dev & dev=$!", READY)
        reader.type('threadline send ticket-1 "Please refund order A-1001" --program support --json >sent.json')
        reader.type("threadline approve ticket-1 --json >approved.json")
        reader.type("kill $dev; wait $dev")  # it must exit with 0
    sent, approved = (json.loads((folder / name).read_text()) for name in ("sent.json", "approved.json"))
    outcome = sent["status"], approved["status"], approved["reply"]
    if outcome != ("waiting", "idle", "Refunded 120.00 on order A-1001."):
        sys.exit(f"The refund went wrong: {outcome}\n{reader.transcript}")


def use_extra(name: str, source: str, base: Path) -> None:
    """In a copy of the environment that has none."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=base.parent)))
        venv = shutil.copytree(base, folder / "venv", symlinks=True, copy_function=os.link)
        install(venv, source, name)
        settings = {"THREADLINE_HOME": str(folder)} | ({SETTING: new_key()} if name == "encryption" else {})
        if name in SERVERS:
            settings["THREADLINE_STORE"] = stack.enter_context(stack.enter_context(SERVERS[name]()).database())
        run(venv / "bin/python", "-I", Path(__file__).with_name("extras.py"), name, cwd=folder, **settings)


def try_out(source: str, folder: Path, full: bool) -> None:
    folder.mkdir()
    run(sys.executable, "-m", "venv", "--without-pip", venv := folder / "venv", cwd=folder)
    install(venv, source)
    follow(folder / "readme", venv, README)
    refund_with_no_key(folder / "no-key", venv)
    print(f"From {folder.name}: followed the README, and ran the example application with no key.", flush=True)
    if full:
        for name in EXTRAS:
            use_extra(name, source, venv)
            print(f"From {folder.name}: used the extra {name}.", flush=True)
        install(venv, source, "postgres", "encryption")
        with Postgres() as postgres, postgres.database() as url:
            follow(folder / "tutorial", venv, *TUTORIAL, DATABASE_URL=url)
        print(f"From {folder.name}: followed the tutorial.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.checks.install", description=__doc__)
    parser.add_argument("--full", action="store_true", help="also use each extra alone, and follow the tutorial")
    parser.add_argument("--only", choices=("wheel", "git"), help="install only in this way")
    given = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "OTEL_", "PYTHONPATH"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="threadline-install-") as name:
        isolate(f"{LOOPBACK}:{free_port()}", (folder := Path(name)) / "home")
        for kind in [given.only] if given.only else ["wheel", "git"]:
            # With extras, an older pip wants a host in the URL.
            source = build_wheel(folder).as_uri() if kind == "wheel" else f"git+file://localhost{ROOT}"
            try_out(source, folder / kind, given.full)


if __name__ == "__main__":
    main()
