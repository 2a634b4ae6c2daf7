"""`python -m tests.chaos`. The seed fixes the sessions, the decisions and the order of faults, but not their timing."""

import argparse
import asyncio
import os
import shlex
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.chaos import publish
from tests.chaos.faults import FAULTS
from tests.chaos.hosted import FRAMEWORKS
from tests.chaos.run import Options, run
from tests.chaos.sabotage import BREAKS
from tests.chaos.stores import SERVERS
from threadline.testing import Server
from threadline.testing.server import isolate


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=Options.seed)
    parser.add_argument("--faults", type=int, default=Options.faults)
    parser.add_argument("--only", action="append", choices=FAULTS, metavar="FAULT", help="draw only these, by name")
    every = (*Options.programs, *FRAMEWORKS)
    parser.add_argument("--programs", nargs="+", choices=sorted(set(every)), default=every, help="used in turn")
    parser.add_argument("--settle", type=float, default=Options.settle, help="seconds for all to rest afterwards")
    parser.add_argument("--break", dest="sabotage", choices=BREAKS, help="break this promise on purpose")
    parser.add_argument("--store", choices=SERVERS, help="use a throwaway server of this kind, and not SQLite")
    parser.add_argument("--batch", action="store_true", help="give every program batch=True")
    parser.add_argument("--save", metavar="NAME", help="publish the run in the docs, in place of any of that name")
    return parser.parse_args()


def _typed() -> str:
    """The options that were typed, without `--save`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--save")
    return shlex.join(parser.parse_known_args()[1])


def main() -> int:
    given = _arguments()
    only, programs = tuple(given.only or ()), tuple(given.programs)
    options = Options(
        given.seed,
        given.faults,
        only,
        programs=programs,
        settle=given.settle,
        sabotage=given.sabotage,
        batch=given.batch,
    )
    folder, began = Path(tempfile.mkdtemp(prefix="threadline-chaos-")), time.monotonic()

    def progress(faults: int, sessions: int) -> None:
        if faults % 50 == 0:
            print(f"{faults} faults, {sessions} sessions, {time.monotonic() - began:.0f} s", file=sys.stderr)

    with Server(eager=False) as server, ExitStack() as stack:
        isolate(server.address, folder)
        if store := stack.enter_context(SERVERS[given.store]()) if given.store else None:
            os.environ["THREADLINE_STORE"] = store.url()
        report = asyncio.run(run(options, server, folder, store, progress))
        if report.violations:
            server.kill()
            shutil.copytree(server.database.parent, folder / "temporal")
            if store:
                store.dump(folder / "store")

    for name, count in sorted(report.faults.items()):
        print(f"{count:6}  {name}")
    print(f"Seed {given.seed}: {report.faults.total()} faults in {time.monotonic() - began:.0f} s, over:")
    for name, count in report.coverage.items():
        print(f"{count:6}  {name}")
    for violation in report.violations:
        print(f"BROKEN {violation.rule}: {violation.session}: {violation.detail}")
    if given.save:
        publish.save(given.save, _typed(), report, time.monotonic() - began)
    if report.violations:
        print(f"{len(report.violations)} violations. The store, the ledger and the logs are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("Every promise held.")
    return 0


sys.exit(main())
