"""From saved runs to the figures in docs/faults.md and the README. Run as a module, it writes those again."""

import json
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.report import filled, table
from tests.chaos.run import Report
from tests.support import ROOT

RESULTS = Path(__file__).with_name("results.json")
PAGES = (ROOT / "docs/faults.md", ROOT / "README.md")


def saved() -> dict[str, Any]:
    return json.loads(RESULTS.read_text())


def save(name: str, options: str, report: Report, seconds: float) -> None:
    broken: dict[str, set[str]] = {}
    for violation in report.violations:
        broken.setdefault(violation.session, set()).add(violation.rule)
    run = {
        "options": options,
        "date": date.today().isoformat(),
        "machine": machine.describe(),
        "seconds": round(seconds),
        "faults": dict(sorted(report.faults.items())),
        "coverage": report.coverage,
        "broken": {session: sorted(rules) for session, rules in broken.items()},
    }
    RESULTS.write_text(json.dumps(saved() | {name: run}, indent=1) + "\n")
    publish()


def publish() -> None:
    for page in PAGES:
        page.write_text(rewritten(page.read_text(), saved()))


def rewritten(page: str, runs: dict[str, Any]) -> str:
    def counts(title: str, key: str) -> str:
        names = dict.fromkeys(name for run in runs.values() for name in run[key])
        rows = ([name, *(f"{run[key].get(name, 0):,}" for run in runs.values())] for name in names)
        return table((title, *runs), rows)

    def row(name: str, run: dict[str, Any]) -> list[str]:
        rules = ", ".join(sorted({f"`{rule}`" for rules in run["broken"].values() for rule in rules}))
        figures = (_faults(run), run["coverage"]["sessions"], run["seconds"])
        broken = f"**{len(run['broken'])}**: {rules}" if rules else "0"
        return [name, f"`{run['options']}`", *(f"{figure:,}" for figure in figures), broken]

    header = ("run", "options", "faults", "sessions", "seconds", "sessions that broke a rule")
    blocks = {
        "runs": f"{table(header, (row(*pair) for pair in runs.items()))}\n\n{machine.in_words(runs)}",
        "landed": counts("faults that landed", "faults"),
        "judged": counts("what the rules judged", "coverage"),
        "faults": _headline(runs),
    }
    return filled(page, blocks)


def _faults(run: dict[str, Any]) -> int:
    return sum(run["faults"].values())


def _headline(runs: dict[str, Any]) -> str:
    faults, sessions = sum(map(_faults, runs.values())), sum(run["coverage"]["sessions"] for run in runs.values())
    broken = {name: len(run["broken"]) for name, run in runs.items() if run["broken"]}
    failures = ", ".join(f'{count} in the run "{name}"' for name, count in broken.items())
    known = "docs/faults.md#known-failures"
    outcome = (
        f"all but {failures} ([why]({known}))" if broken else f"all of them, but [some failures are known]({known})"
    )
    return (
        f"Under [{faults:,} faults](docs/faults.md), such as kills, deploys and restored backups, "
        f"{sessions:,} sessions ran. Every [rule](docs/faults.md#the-checker) held in {outcome}."
    )


if __name__ == "__main__":
    publish()
