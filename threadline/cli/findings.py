"""Findings, comparisons and replays, for a person at a terminal."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from shlex import quote
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from threadline.cli.render import age, console, line, table, usage
from threadline.journal.records import Usage
from threadline.journal.values import brief, dumps
from threadline.logic.words import plural

if TYPE_CHECKING:
    from threadline.diagnosis.compare import Comparison, Item
    from threadline.diagnosis.findings import Finding, Group
    from threadline.diagnosis.replay.rerun import Replay
    from threadline.diagnosis.verify import Verdict

_CONTEXT = 2  # equal rows on each side of a difference
_MAX_ROWS = 40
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


def comparison(compared: "Comparison", everything: bool) -> None:
    rows, first = compared.rows, compared.divergence
    if first is None:
        line(f"{compared.a} and {compared.b} did the same, in {plural(len(rows), 'row')}.")
    else:
        sides = ((compared.a, rows[first].left), (compared.b, rows[first].right))
        where = " and ".join(f"checkpoint {item.checkpoint} of {id}" for id, item in sides if item)
        where += next((f", in {item.place}" for _, item in sides if item and item.place), "")
        line((f"First divergence, after {plural(first, 'equal row')}: ", "bold"), where)
        line((f"- {compared.a}", "red"), "  ", (f"+ {compared.b}", "green"))
    near = {i + step for i, row in enumerate(rows) if not row.same for step in range(-_CONTEXT, _CONTEXT + 1)}
    wanted = [index for index in range(len(rows)) if everything or index in near]
    shown = wanted if everything else wanted[:_MAX_ROWS]
    for index in shown:
        row = rows[index]
        if index and not everything and index - 1 not in near:
            line(("  ⋮", "dim"))
        if row.same:
            _item(" ", row.left, "dim")
        else:
            skip = _shared_start(row.left, row.right)
            _item("-", row.left, "red", skip)
            _item("+", row.right, "green", skip)
    if len(shown) < len(wanted):
        line((f"  {plural(len(wanted) - len(shown), 'more row')}: add --all", "dim"))
    left, right = compared.left, compared.right
    totals = [(f"state: {d.field}", brief(dumps(d.left), 60), brief(dumps(d.right), 60)) for d in compared.state]
    totals += [
        (f"calls: {brief(name)}", str(left.calls.get(name, 0)), str(right.calls.get(name, 0)))
        for name in left.calls | right.calls
    ]
    totals += [("status", left.status, right.status), ("version", left.version, right.version)]
    line()
    table(("", compared.a, compared.b), [*totals, ("usage", usage(left.usage), usage(right.usage))], "")


def _shared_start(left: "Item | None", right: "Item | None") -> int:
    """How much of two long texts to leave out, so that what is shown of them differs."""
    pairs = zip(left.text, right.text, strict=False) if left and right else ()
    first = next((index for index, (a, b) in enumerate(pairs) if a != b), 0)
    return first - 40 if first > 100 else 0


def _item(sign: str, item: "Item | None", style: str, skip: int = 0) -> None:
    if item:
        name = "" if item.kind == "user" else f" {brief(item.name)}"
        text = ("…" if skip else "") + brief(item.text[skip:], 160)
        place = item.place and f"{item.place}  "
        line((f"{sign} {item.checkpoint:>3}  {place}{item.kind}{name}  {text}".rstrip(), style))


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
