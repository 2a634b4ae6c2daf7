"""Install threadline outside the checkout, from a built wheel and from a git URL, and use it as a newcomer.

Both hold what is committed. Each time, `threadline init`, `dev`, `send` and `approve` must run a refund.
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from threadline.api.app import READY
from threadline.edges.devserver.processes import LOOPBACK, Child, free_port
from threadline.testing.server import isolate

ROOT = Path(__file__).resolve().parents[2]


def run(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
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


def try_out(source: str | Path, folder: Path) -> None:
    folder.mkdir()
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", "venv"]
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", source, cwd=folder)
    threadline, app = folder / "venv/bin/threadline", folder / "shop"
    isolate(f"{LOOPBACK}:{free_port()}", folder / "home")
    run(threadline, "init", "shop", cwd=folder)
    dev = Child([str(threadline), "dev"], folder / "dev.log", cwd=app)
    try:
        if not dev.wait_until(lambda: READY in dev.output, timeout=180):
            sys.exit(f"threadline dev did not start:\n{dev.output}")
        send = ["send", "ticket-1", "Please refund order A-1001", "--program", "support"]
        views = [json.loads(run(threadline, *words, "--json", cwd=app)) for words in (send, ["approve", "ticket-1"])]
    finally:
        dev.stop()
    outcome = [view["status"] for view in views], views[1]["reply"], dev.exit_code
    if outcome != (["waiting", "idle"], "Refunded 120.00 on order A-1001.", 0):
        sys.exit(f"The refund went wrong: {outcome}\n{dev.output}")


def main() -> None:
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "OTEL_", "PYTHONPATH"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="threadline-install-") as name:
        folder = Path(name)
        for kind, source in (("wheel", build_wheel(folder)), ("git", f"git+{ROOT.as_uri()}")):
            try_out(source, folder / kind)
            print(f"From {kind}: init, dev, send and approve ran a refund.", flush=True)


if __name__ == "__main__":
    main()
