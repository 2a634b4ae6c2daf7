"""Findings and replays, for a person at a terminal."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from shlex import quote
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from threadline.cli.render import age, console, line, usage
from threadline.journal.records import Usage
from threadline.logic.words import plural

if TYPE_CHECKING:
    from threadline.diagnosis.findings import Finding, Group
    from threadline.diagnosis.replay.rerun import Replay
    from threadline.diagnosis.verify import Verdict

_MAX_ALIKE = 20  # findings of one kind and step, since each item of a map may have one
_OUTCOMES = {"same": "green", "diverged": "yellow", "error": "red"}


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int], None]]:
    """A bar that is gone at the end, and only where a person watches."""
    target = console() if sys.stdout.isatty() else Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(
        *columns, console=target, transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task(what, visible=False)
        yield lambda done, total: bar.update(task, completed=done, total=total, visible=True)


def findings(found: Sequence["Finding"]) -> None:
    alike: Counter[tuple[str, str | None]] = Counter()
    for item in found:
        alike[item.kind, item.step] += 1
        if alike[item.kind, item.step] > _MAX_ALIKE:
            continue
        facts = [f"checkpoint {item.checkpoint}", item.step, age(item.at)]
        line((item.kind, "bold yellow"), (f"  {' · '.join(filter(None, facts))}", "dim"))
        line(f"  {item.summary}")
        for change in item.evidence.get("changes", ()) if item.kind == "definition_changed" else ():
            for text in change.get("diff", "").splitlines():
                line((f"    {text}", "red" if text.startswith("-") else "green"))
    for (kind, step), count in alike.items():
        if count > _MAX_ALIKE:
            line((f"And {count - _MAX_ALIKE:,} more {kind}{f' at {step}' if step else ''}: add --json", "dim"))
    if not found:
        line("No findings.")


def groups(found: Sequence["Group"]) -> None:
    for item in found:
        facts = [item.program, item.step, item.version and f"version {item.version}", f"first {age(item.first_seen)}"]
        line((f"{item.count:,} {item.kind}", "bold yellow"), (f"  {' · '.join(filter(None, facts))}", "dim"))
        line(f"  {item.summary}")
        line(("  in ", "dim"), ", ".join(item.sessions))
    if not found:
        return line("No findings.")
    total = plural(sum(item.count for item in found), "finding")
    return line((f"{total}. For one session's: threadline patterns {quote(found[0].sessions[0])}", "dim"))


def verdict(checked: "Verdict") -> None:
    state = ("damaged", "bold red") if checked.findings else ("sound", "bold green")
    line((checked.session, "bold"), "  ", state, (f"  {plural(checked.checkpoints, 'checkpoint')}", "dim"))
    if checked.findings:
        findings(checked.findings)
    if checked.history_problem:
        line((f"History was not checked. {checked.history_problem}", "yellow"))
    elif checked.in_history:
        line((f"Checked against the {checked.in_history:,} that Temporal's history holds.", "dim"))
    else:
        line(("History was not checked: Temporal holds none for this session, as happens after retention.", "yellow"))


def replayed(result: "Replay") -> None:
    found = result.divergence
    where = f"in turn {found.turn}, at checkpoint {found.checkpoint}" if found else plural(result.turns, "turn")
    where += f", in {found.place}" if found and found.place else ""
    outcome = (f"{result.outcome:<8}", f"bold {_OUTCOMES[result.outcome]}")
    line(outcome, f"  {result.session}", ("" if result.error else f"  {where}", "dim"))
    if detail := result.error or (found and found.summary):
        line(f"  {detail}")


def replays(results: Sequence["Replay"], graphs: Collection[str]) -> None:
    counts: Counter[str] = Counter(result.outcome for result in results)
    calls = plural(sum(result.model_calls for result in results), "model call")
    spent = usage(sum((result.usage for result in results), Usage()))
    line(", ".join(f"{counts[name]} {name}" for name in _OUTCOMES if counts[name]), (f"  {calls}, {spent}", "dim"))
    if any(result.program in graphs for result in results):
        again = "Only edges, reducers, agents and the inputs of maps and subgraphs ran again."
        line((f"Graph steps were answered from the record. {again}", "dim"))
