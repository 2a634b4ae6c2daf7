"""Sessions, asks and checkpoints, for a person at a terminal. Nothing printed here is read as markup."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from shlex import quote
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from threadline.cli.terminal import safe
from threadline.journal.kinds import TRAITS
from threadline.journal.records import OpenAsk, Usage
from threadline.journal.values import brief, dumps
from threadline.logic.prompts import ModelInput
from threadline.logic.views import Change, CheckpointView, SessionAsk, SessionView
from threadline.logic.words import from_now

if TYPE_CHECKING:
    from threadline.api.session import Session

_COLOURS = {"running": "cyan", "waiting": "yellow", "failed": "red", "cancelled": "dim"}
_SIGNS = {"set": "=", "append": "+=", "merge": "|=", "remove": "removed"}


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


def age(at: datetime | None) -> str:
    return "" if at is None else from_now(at, compact=True)


def usage(used: Usage) -> str:
    return f"{used.tokens:,} tokens, " + ("cost unknown" if used.cost is None else f"${used.cost:.4f}")


def session(view: SessionView, reply: bool = True) -> None:
    facts = [f"checkpoint {view.checkpoint}" if view.checkpoint else "not yet seen by a worker"]
    facts += [usage(view.usage)] if view.usage.tokens else []
    facts += [f"fork of {view.forked_from} at {view.forked_at}"] if view.forked_from else []
    facts += [f"{view.queued} queued"] if view.queued else []
    status = (view.status, "bold " + _COLOURS.get(view.status, "green"))
    line((view.id, "bold"), f"  {view.program}  ", status, (f"  {' · '.join(facts)}", "dim"))
    if view.kind == "graph":
        for name, value in (view.state or {}).items():
            line((f"  {name} = ", "dim"), brief(dumps(value), 400))
    if view.status == "running" and view.next:
        line(("  running: ", "dim"), ", ".join(view.next))
    if view.reply and reply:
        line(view.reply)
    if view.error:
        line((view.error, "red"))
    for ask in view.asks:
        _ask(view.id, ask)


def _ask(session: str, ask: OpenAsk) -> None:
    deadline = f", {ask.default} {age(ask.deadline)}" if ask.deadline else ""
    line((f"{ask.kind} {ask.id}", "bold yellow"), (f"  asked {age(ask.asked_at)}{deadline}", "dim"))
    if ask.cause != "rule":
        line(f"  {ask.question}")
    if ask.tool and ask.arguments is not None:
        line(f"  {ask.tool} {dumps(ask.arguments)}")  # whole, since this is what gets approved
    for found in ask.differences:
        line(f"  {found.tool} {dumps(found.arguments)}")
        line((f"    was {brief(found.before, 2000)}", "red"))
        line((f"    now {brief(found.after, 2000)}", "green"))
    target = f"{quote(session)} {ask.id}"
    if ask.cause == "breakpoint":
        line((f"  threadline resume {quote(session)}", "dim"))
    elif ask.into:
        line((f"  threadline answer {target} --value JSON", "dim"))
    else:
        line((f"  threadline approve {target}   or   threadline reject {target} --reason TEXT", "dim"))


def sessions(views: Sequence[SessionView]) -> None:
    rows = (
        (v.id, v.program, Text(v.status, _COLOURS.get(v.status, "green")), age(v.updated_at), _latest(v)) for v in views
    )
    table(("session", "program", "status", "updated", "latest"), rows, "No sessions.")


def _latest(view: SessionView) -> str:
    return brief(view.error or (view.asks[0].question if view.asks else view.reply or ""), 60)


def approvals(asks: Sequence[SessionAsk]) -> None:
    rows = ((a.session, a.id, a.kind, age(a.asked_at), age(a.deadline), a.question) for a in asks)
    table(("session", "ask", "kind", "asked", "deadline", "question"), rows, "No open asks.")


def history(checkpoints: Sequence[CheckpointView]) -> None:
    for item in checkpoints:
        then = f"next: {', '.join(item.next)}" if item.next else item.status
        at = item.at.astimezone().strftime("%Y-%m-%d %H:%M:%S")
        line(
            (f"{item.id:>3}", "bold"),
            (f"  {at}  ", "dim"),
            ", ".join(item.writers) or "-",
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
    return brief(dumps(change.value), 120)


def _said(message: Mapping[str, Any]) -> str:
    calls = [f"{call.get('name')}({call.get('arguments')})" for call in message.get("tool_calls") or []]
    return " ".join(filter(None, [str(message.get("content", dumps(message))), *calls]))


def state(values: Mapping[str, Any]) -> None:
    print(safe(json.dumps(values, indent=2, ensure_ascii=False)))


def prompt(call: ModelInput) -> None:
    line(
        (f"{call.agent} on {call.model}", "bold"),
        (f"  checkpoint {call.checkpoint}, attempt {call.attempt}", "dim"),
    )
    line(("tools: ", "dim"), ", ".join(call.tools) or "none")
    line(("instructions: ", "dim"), call.instructions or "none")
    for message in call.messages:
        line((f"{message.role}: ", "dim"), _said(message.model_dump()))


async def live(target: "Session") -> bool:
    """Print steps and text as they come, until the session rests. Returns whether the reply was printed."""
    partial = replied = False
    async for event in target.stream():
        if event.type == "text":
            print(safe(event.text), end="", flush=True)
            partial = replied = True
            continue
        if partial:
            print()
            partial = False
        if event.type == "reset":
            line(("(that reply is dropped)", "dim"))
        elif event.phase == "failed":
            line((f"✗ {event.name}: {brief(event.text, 200)}", "red"))
        elif event.phase == "started":
            replied = False
            if not (event.kind and TRAITS[event.kind].replies):
                line((f"· {event.name}", "dim"))
    return replied
