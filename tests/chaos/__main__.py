"""`python -m tests.chaos`. The seed fixes the sessions, the decisions and the order of faults, but not their timing."""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tests.chaos.run import Options, run
from tests.chaos.sabotage import BREAKS
from threadline.testing import Server
from threadline.testing.server import isolate


def _use_postgres(stack: ExitStack) -> Callable[[], None]:
    from tests.postgres import Postgres

    postgres = stack.enter_context(Postgres())
    os.environ["THREADLINE_STORE"] = postgres.url()

    def crash() -> None:
        postgres.stop(signal.SIGQUIT)
        postgres.start()

    return crash


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--break", dest="sabotage", choices=BREAKS, help="break this promise on purpose")
    parser.add_argument("--postgres", action="store_true", help="use a throwaway PostgreSQL, and crash it")
    arguments = parser.parse_args()
    folder, began = Path(tempfile.mkdtemp(prefix="threadline-chaos-")), time.monotonic()

    def progress(faults: int, sessions: int) -> None:
        if faults % 50 == 0:
            print(f"{faults} faults, {sessions} sessions, {time.monotonic() - began:.0f} s", file=sys.stderr)

    with Server() as server, ExitStack() as stack:
        isolate(server.address, folder)
        restart_store = _use_postgres(stack) if arguments.postgres else None
        options = Options(arguments.seed, arguments.faults, sabotage=arguments.sabotage)
        report = asyncio.run(run(options, server, folder, restart_store, progress))
        if report.violations:
            server.kill()
            shutil.copytree(server.database.parent, folder / "temporal")

    for name, count in sorted(report.faults.items()):
        print(f"{count:6}  {name}")
    print(
        f"Seed {arguments.seed}: {report.faults.total()} faults in {time.monotonic() - began:.0f} s, over "
        f"{report.sessions} sessions ({report.forks} forks), {report.executions} tool and step runs, "
        f"{report.unknown_outcomes} unknown outcomes and {report.spans} spans."
    )
    for violation in report.violations:
        print(f"BROKEN {violation.rule}: {violation.session}: {violation.detail}")
    if report.violations:
        print(f"{len(report.violations)} violations. The store, the ledger and the logs are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Every promise held.")
    return 0


sys.exit(main())
