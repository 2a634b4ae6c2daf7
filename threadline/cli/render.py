"""Sessions, asks and checkpoints, for a person at a terminal. Nothing printed here is read as markup."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from shlex import quote
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from threadline.cli import waiting
from threadline.cli.terminal import safe
from threadline.cli.waiting import age as age
from threadline.journal.kinds import TRAITS
from threadline.journal.records import Message, Usage
from threadline.journal.values import brief, dumps
from threadline.logic.hosting import OTHER_VALUES
from threadline.logic.labels import written
from threadline.logic.narrate import placed
from threadline.logic.programs import files
from threadline.logic.prompts import ModelInput
from threadline.logic.views import Change, CheckpointView, SessionAsk, SessionView
from threadline.logic.words import plural

if TYPE_CHECKING:
    from threadline.api.session import Session
    from threadline.api.stream import StreamEvent

_COLOURS = {"running": "cyan", "waiting": "yellow", "failed": "red", "cancelled": "dim"}
_SIGNS = {"set": "=", "append": "+=", "merge": "|=", "remove": "removed"}
_MAX_ROWS = 20  # of one session in a table, and of the lines about items while a command waits
_MAX_WRITERS = 8


@cache
def console() -> Console:
    return Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 100)


def line(*parts: str | tuple[str, str]) -> None:
    cleaned = (safe(part) if isinstance(part, str) else (safe(part[0]), part[1]) for part in parts)
    console().print(Text.assemble(*cleaned), soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]], empty: str) -> None:
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for column in columns:
        grid.add_column(column, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(safe(cell)) if isinstance(cell, str) else cell for cell in row))
    # In a pipe, a row stays on one line so that grep finds it.
    target = console() if sys.stdout.isatty() else Console(width=10_000)
    target.print(grid if grid.row_count else Text(empty))


def usage(used: Usage) -> str:
    return f"{used.tokens:,} tokens, " + ("cost unknown" if used.cost is None else f"${used.cost:.4f}")


def session(view: SessionView, reply: bool = True, everything: bool = False, cancelling: bool = False) -> None:
    facts = [f"checkpoint {view.checkpoint}" if view.checkpoint else "not yet seen by a worker"]
    facts += [usage(view.usage)] if view.usage.tokens else []
    facts += [f"fork of {view.forked_from} at {view.forked_at}"] if view.forked_from else []
    facts += [f"now with {view.agent}"] if view.agent and view.agent != view.program else []
    facts += [f"{view.queued} queued"] if view.queued else []
    status = (view.status, "bold " + _COLOURS.get(view.status, "green"))
    line((view.id, "bold"), f"  {view.program}  ", status, (f"  {' · '.join(facts)}", "dim"))
    if view.labels:
        line(("  labels: ", "dim"), written(view.labels))
    if view.kind == "graph":
        for name, value in (view.state or {}).items():
            line((f"  {name} = ", "dim"), brief(dumps(value), 400))
    if cancelling:
        line(("  A cancel is pending, until the steps under way and the undos have ended.", "yellow"))
    if view.status == "running" and view.next:
        line(("  running: ", "dim"), ", ".join(view.next))
    for map in view.maps:
        line((f"  map {map.name}: ", "dim"), waiting.progress(map))
    if view.reply and reply:
        line(view.reply)
    if view.blocked:
        line(
            ("  A check blocked the message or its reply. See: ", "yellow"),
            (f"threadline history {quote(view.id)}", "dim"),
        )
    if view.error:
        line((view.error, "red"))
    for parts in waiting.lines(view, everything):
        line(*parts)


def sessions(views: Sequence[SessionView]) -> None:
    columns: dict[str, Sequence[str | Text]] = {
        "session": [view.id for view in views],
        "program": [view.program for view in views],
        "status": [Text(view.status, _COLOURS.get(view.status, "green")) for view in views],
        "updated": [age(view.updated_at) for view in views],
        "labels": [written(view.labels) for view in views],
        "latest": [waiting.in_short(view) for view in views],
    }
    _columns(columns, ["labels"], "No sessions.")


def _columns(columns: Mapping[str, Sequence[str | Text]], optional: Sequence[str], empty: str) -> None:
    """An optional column is left out where it has nothing to show."""
    used = {name: cells for name, cells in columns.items() if any(cells) or name not in optional}
    table(list(used), zip(*used.values(), strict=True), empty)


def approvals(asks: Sequence[SessionAsk], everything: bool = False) -> None:
    counts, shown = Counter[str](), []
    for ask in asks:
        counts[ask.session] += 1
        if everything or counts[ask.session] <= _MAX_ROWS:
            shown.append(ask)
    columns = {
        "session": [ask.session for ask in shown],
        "ask": [ask.id for ask in shown],
        "kind": [str(ask.kind) for ask in shown],
        "place": [ask.place or "" for ask in shown],
        "asked": [age(ask.asked_at) for ask in shown],
        "deadline": [age(ask.deadline) for ask in shown],
        "approvals": [waiting.approvals(ask) for ask in shown],
        "pending": ["; ".join(sent.what for sent in ask.pending) for ask in shown],
        "labels": [written(ask.labels) for ask in shown],
        "question": [ask.question for ask in shown],
    }
    _columns(columns, ["place", "approvals", "pending", "labels"], "No open asks.")
    for id, count in counts.items():
        if count > _MAX_ROWS and not everything:
            print(safe(f'Session "{id}" has {plural(count - _MAX_ROWS, "more ask")}. Add: --all'), file=sys.stderr)


def history(checkpoints: Sequence[CheckpointView]) -> None:
    for item in checkpoints:
        then = f"next: {', '.join(item.next)}" if item.next else item.status
        at = item.at.astimezone().strftime("%Y-%m-%d %H:%M:%S")
        more = len(item.writers) - _MAX_WRITERS
        line(
            (f"{item.id:>3}", "bold"),
            (f"  {at}  ", "dim"),
            ", ".join(item.writers[:_MAX_WRITERS]) or "-",
            f" and {more:,} more" if more > 0 else "",
            (f"  → {then}", "dim"),
        )
        for change in item.changes:
            line((f"       {change.writer}: ", "dim"), f"{change.field} {_SIGNS[change.op]} {_value(change)}")
        for event in item.events:
            line((f"       {event}", "italic"))


def _value(change: Change) -> str:
    if change.op == "remove":
        return ""
    if change.field == "messages" and change.op == "append" and isinstance(change.value[0], dict):
        return brief(_said(change.value[0]), 120)
    return brief(dumps(files.abridged(change.value)), 120)


def _said(message: Mapping[str, Any]) -> str:
    calls = [f"{call.get('name')}({call.get('arguments')})" for call in message.get("tool_calls") or []]
    text = str(message.get("content", dumps(message)))
    with suppress(ValueError):  # a graph's own kind of message
        text = files.in_words(Message.model_validate(message)) if message.get("files") else text
    return " ".join(filter(None, [text, *calls]))


def state(values: Mapping[str, Any]) -> None:
    if values.keys() - {OTHER_VALUES} == {"messages", "context"}:
        values = {**values, "messages": files.abridged(values["messages"])}
    print(safe(json.dumps(values, indent=2, ensure_ascii=False)))


def prompt(call: ModelInput) -> None:
    line(
        (f"{call.agent} on {call.model}", "bold"),
        f"  in {call.place}" if call.place else "",
        (f"  checkpoint {call.checkpoint}, attempt {call.attempt}", "dim"),
    )
    line(("tools: ", "dim"), ", ".join(call.tools) or "none")
    line(("instructions: ", "dim"), call.instructions or "none")
    for message in call.messages:
        line((f"{message.role}: ", "dim"), _said(message.model_dump()))


async def live(target: "Session") -> bool:
    """Print steps and text as they come, until the session rests. Returns whether the reply was printed."""
    partial = replied = False
    of_items = Counter[str | None]()
    speaker, failure, kind = None, "", None
    async for event in target.stream():
        if event.type == "text":
            if partial and event.step != speaker:
                print()
            speaker = event.step
            print(safe(event.text), end="", flush=True)
            partial = replied = True
            continue
        if partial:
            print()
            partial = False
        if event.type == "reset":
            line(("(that reply is dropped)", "dim"))
        elif event.type == "handoff":
            line((f"→ {event.agent} has the conversation", "dim"))
        elif event.phase and event.kind and TRAITS[event.kind].hosts:
            kind = kind or (await target.view()).kind
            # A conversation's progress shows in its calls, and a call that has ended the step has said why.
            if (event.phase == "started" and kind == "graph") or (event.phase == "failed" and event.text != failure):
                _step(event, of_items)
        elif event.phase in ("started", "failed"):
            failure = event.text
            replied &= event.phase == "failed"
            _step(event, of_items)
    return replied


def _step(event: "StreamEvent", of_items: Counter[str | None]) -> None:
    """A map may have thousands of items, so after the first few, their attempts are only counted."""
    if event.phase == "started" and event.kind and TRAITS[event.kind].replies:
        return
    name = f"undo {event.name}" if event.kind and TRAITS[event.kind].undoes else event.name or ""
    label = event.place if event.kind and TRAITS[event.kind].takes_item else placed(event.place, name)
    if "[" in (event.place or ""):
        of_items[event.phase] += 1
        if (count := of_items[event.phase]) > _MAX_ROWS:
            if count == _MAX_ROWS + 1 or count % 500 == 0:
                line((f"· {count:,} attempts of items have {event.phase} so far", "dim"))
            return
    line((f"✗ {label}: {brief(event.text, 200)}", "red") if event.phase == "failed" else (f"· {label}", "dim"))
