"""What a session waits for, in lines for a terminal, each with the command that moves it on."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from shlex import quote
from typing import TypeVar

from threadline.journal.records import OpenAsk
from threadline.journal.values import brief, dumps
from threadline.logic.narrate import remark
from threadline.logic.progress import KeptEvent, MapProgress, OpenWait
from threadline.logic.sent import SentSignal, settling
from threadline.logic.views import SessionView
from threadline.logic.words import approvers_needed, from_now, items_done, plural

T = TypeVar("T")
Line = list[str | tuple[str, str]]  # texts, some with a style

MAX_SHOWN = 10  # of a session's asks, of its other waits, and of its kept events
_RECENT = timedelta(hours=1)


def age(at: datetime | None) -> str:
    return "" if at is None else from_now(at, compact=True)


def lines(view: SessionView, everything: bool) -> Iterator[Line]:
    id = quote(view.id)

    def some(found: Sequence[T], noun: str, tell: Callable[[str, T], Iterator[Line]]) -> Iterator[Line]:
        for one in found if everything else found[:MAX_SHOWN]:
            yield from tell(id, one)
        if not everything and len(found) > MAX_SHOWN:
            more = plural(len(found) - MAX_SHOWN, f"more {noun}")
            yield [(f"and {more}", "bold yellow"), (f"  threadline show {id} --all", "dim")]

    yield from some(view.asks, "ask", partial(_ask, pending=view.pending))
    yield from some(view.waits, "wait", _wait)
    yield from some(view.events, "kept event", _kept)
    if view.events and view.kind == "graph" and view.status == "idle":
        yield _command(f"threadline start {id} {view.program} --input JSON")
    yield from some(view.pending, "pending signal", _sent)
    # Older refusals stay with --all, so that every later command doesn't print them.
    news = [
        sent for sent in view.refused if everything or view.updated_at is None or sent.at > view.updated_at - _RECENT
    ]
    yield from some(news[::-1], "refused signal", _sent)


def progress(map: MapProgress) -> str:
    return items_done(map.model_dump(exclude={"step", "name"}))


def in_short(view: SessionView) -> str:
    """For one cell of a listing."""
    first = view.asks[0].question if view.asks else _awaited(view.waits[0]) if view.waits else ""
    maps = [f"{map.name}: {progress(map)}" for map in view.maps[:2]]
    return " · ".join(
        filter(None, [*maps, "blocked" if view.blocked else "", brief(view.error or first or view.reply or "", 60)])
    )


def approvals(ask: OpenAsk) -> str:
    """Who has approved and who still must. Empty where any one person may decide."""
    names = ", ".join(given.by or "someone" for given in ask.approvals)
    said = [f"approved by {names}"] if names else []
    if ask.count > 1 or ask.roles:
        said.append(f"needs {approvers_needed(ask.count - len(ask.approvals), ask.roles, more=bool(names))}")
    return "; ".join([*said, "escalated"] if ask.escalated else said)


def _command(text: str) -> Line:
    return [(f"  {text}", "dim")]


def _in(place: str | None) -> str:
    return f"  in {place}" if place else ""


def _sent(session: str, sent: SentSignal) -> Iterator[Line]:
    word = ("refused ", "bold red") if sent.refusal else ("pending ", "bold cyan")
    doubt = "" if sent.confirmed else ", and may not have arrived"
    doubt += ", and is likely to be refused" if sent.looks_wrong and not sent.refusal else ""
    yield [word, sent.what, (f"  sent {age(sent.at)}{doubt}", "dim")]
    if sent.values:
        yield [f"  {brief(dumps(sent.values), 2000)}"]
    if sent.refusal:
        yield [(f"  {sent.refusal}", "red")]


def _ask(session: str, ask: OpenAsk, pending: Sequence[SentSignal]) -> Iterator[Line]:
    times = ""
    if ask.deadline:
        overdue = ask.deadline <= datetime.now(UTC)
        times = f", deadline passed {age(ask.deadline)}" if overdue else f", {ask.default} {age(ask.deadline)}"
    if ask.escalate_at and not ask.escalated:
        to = f" to {', '.join(ask.escalate_to)}" if ask.escalate_to else ""
        verb = "was due to escalate" if ask.escalate_at <= datetime.now(UTC) else "escalates"
        times += f", {verb}{to} {age(ask.escalate_at)}"
    yield [(f"{ask.kind} {ask.id}", "bold yellow"), _in(ask.place), (f"  asked {age(ask.asked_at)}{times}", "dim")]
    if ask.cause != "rule":
        yield [f"  {ask.question}"]
    elif said := remark(ask):
        yield [f"  {said}"]
    if ask.tool and ask.arguments is not None:  # whole, since this is what gets approved
        yield [f"  {'covers' if ask.covers else ask.tool} {dumps(ask.arguments)}"]
    for found in ask.differences:
        yield [f"  {found.tool} {dumps(found.arguments)}"]
        yield [(f"    was {brief(found.before, 2000)}", "red")]
        yield [(f"    now {brief(found.after, 2000)}", "green")]
    if said := approvals(ask):
        yield [f"  {said}"]
    if first := settling(ask, pending):
        yield [(f"  waits for a worker to take the {first.what}", "cyan")]
    else:
        yield from map(_command, _next_commands(session, ask))


def _next_commands(session: str, ask: OpenAsk) -> list[str]:
    if ask.cause == "breakpoint":
        return [f"threadline resume {session}"]
    if ask.by_message:
        return [f"threadline send {session} TEXT"]
    target, who = f"{session} {ask.id}", " --by WHO" if ask.count > 1 else ""
    who += f" --role {quote(ask.roles[0]) if len(ask.roles) == 1 else 'ROLE'}" if ask.roles else ""
    earlier = ask.approvals[-1] if ask.approvals else None
    if earlier and earlier.verdict == "answer":  # any other answer would void the approvals so far
        agree = f"threadline answer {target} --value {quote(dumps(earlier.value))}{who}"
    elif not earlier and (ask.into or (ask.step and ask.kind == "question" and ask.cause == "step")):
        return [f"threadline answer {target} --value JSON{who}"]
    elif not earlier and ask.kind == "unknown_outcome":  # to approve one that took effect would repeat it
        return [
            f"if it took effect:  threadline answer {target} --value JSON{who}",
            f"to run it again:    threadline approve {target}{who}",
            f"to give it up:      threadline reject {target} --reason TEXT",
        ]
    else:
        agree = f"threadline approve {target}{who}"
    return [f"{agree}   or   threadline reject {target} --reason TEXT"]


def _awaited(wait: OpenWait) -> str:
    return f"waits for event {wait.event}" if wait.kind == "event" else f"sleeps, and wakes {age(wait.deadline)}"


def _wait(session: str, wait: OpenWait) -> Iterator[Line]:
    times = f"  since {age(wait.since)}"
    if wait.deadline:
        times += f", {'deadline' if wait.event else 'until'} {wait.deadline.astimezone():%Y-%m-%d %H:%M:%S}"
    yield [f"{wait.step} ", (_awaited(wait), "bold yellow"), _in(wait.place), (times, "dim")]
    if wait.event and wait.event.startswith("-"):
        yield _command(f"threadline notify --value JSON -- {session} {quote(wait.event)}")
    elif wait.event:
        yield _command(f"threadline notify {session} {quote(wait.event)} --value JSON")


def _kept(session: str, event: KeptEvent) -> Iterator[Line]:
    sent = " ".join(filter(None, ["sent", event.by and f"by {event.by}", age(event.at)]))
    about = f"  {sent}, and nothing has waited for it yet"
    yield [(f"kept event {event.event}", "bold"), f" = {brief(dumps(event.value), 120)}", (about, "dim")]
