"""Measure threadline beside its peers. A missed target is reported; only a run that didn't do its work fails."""

import argparse
import asyncio
import json
import sys
import time
import traceback
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import machine, publish
from benchmarks.lab import ROOT, forget_settings
from benchmarks.measures import MEASURES
from benchmarks.systems import SYSTEMS, installed
from threadline import ThreadlineError


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(MEASURES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes and one repeat, to see that it works")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where results go (default: benchmarks/latest.json)")
    parser.add_argument("--publish", action="store_true", help=f"update {publish.RESULTS}, the docs and the chart")
    parser.add_argument("--saved", action="store_true", help=f"measure nothing, and use {publish.RESULTS}")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in MEASURES]:
        parser.error(f'there is no measure "{unknown[0]}". Choose from: {", ".join(MEASURES)}')
    if (given.publish or given.saved) and (given.quick or given.json):
        parser.error("--publish and --saved go with neither --quick nor --json")
    charted = publish.CHARTED.intersection(given.names or MEASURES)
    if given.publish and charted and (installed() != list(SYSTEMS) or not find_spec("matplotlib")):
        parser.error(f"publishing {min(charted)} needs the peers and matplotlib. Run it with: make bench")
    return given


def measure(name: str, quick: bool) -> dict[str, Any]:
    result, began = {"date": date.today().isoformat(), "quick": quick, "machine": machine.describe()}, time.monotonic()
    try:
        result["readings"] = asyncio.run(MEASURES[name].run(quick, installed()))
    except Exception as error:  # the other measures still run
        traceback.print_exc()
        result["error"] = str(error).partition("\n")[0] or type(error).__name__
    return result | {"seconds": round(time.monotonic() - began)}


def saved(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def main() -> int:
    given = arguments()
    forget_settings()
    published = given.publish or given.saved
    path = ROOT / publish.RESULTS if published else given.json or ROOT / "benchmarks/latest.json"
    results = saved(path) if published else {}
    if absent := [system.label for name, system in SYSTEMS.items() if name not in installed()]:
        print(f"Not installed, so left out: {'; '.join(absent)}. To have them, run it with: make bench")
    path.parent.mkdir(parents=True, exist_ok=True)
    reports, names = [], [name for name in given.names or MEASURES if name in results or not given.saved]
    for name in names:
        print(f"\n## {name}: {MEASURES[name].__doc__}\n", flush=True)
        if not given.saved:
            result = measure(name, given.quick)
            results = (saved(path) if published else results) | {name: result}  # another run may have added to it
            path.write_text(json.dumps(results, indent=1) + "\n")
        reports.append(found := publish.report(name, results[name]))
        print(found.text, publish.targets([found]), f"It took {results[name]['seconds']} s.", sep="\n\n", flush=True)
        if given.publish:  # after each, so that a run that is cut short leaves the page and the results alike
            publish.publish(ROOT, results, name)
    if len(reports) > 1:
        print(f"\n## All targets\n\n{publish.targets(reports)}")
    print(f"\nResults are in {path}.")
    return int(any("error" in results[name] for name in names))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ThreadlineError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
