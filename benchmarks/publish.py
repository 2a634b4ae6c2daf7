"""From saved results to the figures in the docs, which stand between `<!-- NAME -->` and `<!-- /NAME -->`."""

import re
from pathlib import Path
from typing import Any

from benchmarks.measures import MEASURES, waiting
from benchmarks.report import Report, Verdict, table

PAGE = Path("docs/benchmarks.md")
CHART = Path("docs/images/benchmarks.svg")
RESULTS = Path("benchmarks/results.json")
CHARTED = {"speed", "long"}


def report(name: str, result: dict[str, Any]) -> Report:
    if "error" in result:
        return Report([Verdict(f"`{name}`", "does its work", "no figure", False)], f"It failed: {result['error']}")
    return MEASURES[name].report(result["readings"])


def targets(reports: list[Report]) -> str:
    verdicts = (verdict for found in reports for verdict in found.verdicts)
    return table(("measure", "target", "found", ""), ((v.measure, v.target, v.figure, v.word) for v in verdicts))


def rewritten(page: str, results: dict[str, Any]) -> str:
    reports = {name: report(name, results[name]) for name in MEASURES if name in results}
    blocks = {name: found.text for name, found in reports.items()}
    blocks |= {"targets": targets(list(reports.values())), "machine": _machines(results)}
    if readings := results.get("waiting", {}).get("readings"):
        blocks["million"] = waiting.reckoning(readings)

    def block(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{blocks.get(found[1], 'Not measured.')}\n<!-- /{found[1]} -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", block, page, flags=re.DOTALL)


def _machines(results: dict[str, Any]) -> str:
    measured: dict[str, list[str]] = {}
    for name, result in results.items():
        machine = result["machine"]
        versions = ", ".join(f"{package} {version}" for package, version in machine["versions"].items())
        words = (
            f"on {result['date']}, with {machine['cores']} cores ({machine['processor']}) and "
            f"{machine['memory_bytes'] / 2**30:.0f} GiB, on {machine['system']}. Versions: {versions}."
        )
        measured.setdefault(words, []).append(f"`{name}`")
    if len(measured) == 1:
        return f"Measured {next(iter(measured))}"
    return "\n\n".join(f"{', '.join(names)}: measured {words}" for words, names in measured.items())


def publish(root: Path, results: dict[str, Any], changed: str) -> None:
    (root / PAGE).write_text(rewritten((root / PAGE).read_text(), results))
    if changed in CHARTED:
        from benchmarks import chart

        chart.draw(root / CHART, results)
