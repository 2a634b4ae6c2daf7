"""From saved results to the figures in the docs and the README."""

from pathlib import Path
from typing import Any

from benchmarks import headline, machine
from benchmarks.measures import MEASURES, waiting
from benchmarks.report import Report, Verdict, filled, table

PAGE = Path("docs/benchmarks.md")
README = Path("README.md")
CHART = Path("docs/images/benchmarks.svg")
RESULTS = Path("benchmarks/results.json")
CHARTED = {"speed", "long"}
_UNMEASURED = "Not measured."


def report(name: str, result: dict[str, Any]) -> Report:
    if "error" in result:
        return Report([Verdict(f"`{name}`", "does its work", "no figure", False)], f"It failed: {result['error']}")
    return MEASURES[name].report(result["readings"])


def targets(reports: list[Report]) -> str:
    verdicts = (verdict for found in reports for verdict in found.verdicts)
    return table(("measure", "target", "found", ""), ((v.measure, v.target, v.figure, v.word) for v in verdicts))


def rewritten(page: str, results: dict[str, Any]) -> str:
    reports = {name: report(name, results[name]) for name in MEASURES if name in results}
    readings = {name: result["readings"] for name, result in results.items() if "readings" in result}
    figures = ((verdict.measure, verdict.figure) for found in reports.values() for verdict in found.verdicts)
    blocks = {name: reports[name].text if name in reports else _UNMEASURED for name in MEASURES} | {
        "summary": table(("measure", "result"), figures),
        "machine": machine.in_words(results),
        "million": waiting.reckoning(readings["waiting"]) if "waiting" in readings else _UNMEASURED,
        "headline": headline.lines(readings) if readings.keys() >= headline.NEEDS else _UNMEASURED,
    }
    return filled(page, blocks)


def publish(root: Path, results: dict[str, Any], changed: str) -> None:
    for page in (root / PAGE, root / README):
        page.write_text(rewritten(page.read_text(), results))
    if changed in CHARTED:
        from benchmarks import chart

        chart.draw(root / CHART, results)
