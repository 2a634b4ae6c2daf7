"""How far a session's maps and waits have come, for readers."""

from datetime import datetime
from typing import Any, Literal

from threadline.journal.records import OpenAsk, Record
from threadline.logic.state import State
from threadline.logic.step_tree import Standing


class MapProgress(Record):
    """Each item is in one of the counts, or hasn't begun."""

    step: str  # its id
    name: str  # with any subgraphs that it is in, as in "month/pay_all"
    total: int
    done: int = 0
    aborted: int = 0
    failed: int = 0
    waiting: int = 0
    running: int = 0


class OpenWait(Record):
    """A pause for an event or a time."""

    id: str
    kind: Literal["event", "sleep"]
    event: str | None = None
    step: str | None = None  # the name of the step or tool that returned it
    place: str | None = None  # the subgraph or item that it comes from
    into: str | None = None
    since: datetime
    deadline: datetime | None = None  # for a sleep, its end


class KeptEvent(Record):
    """One that nothing has waited for yet."""

    event: str
    value: Any = None
    by: str | None = None
    at: datetime | None = None


def progress(state: State, step: str) -> MapProgress:
    fan = state.maps[step]
    failed = state.count_items(step, "given up")
    order: list[Standing] = ["given up", "running", "queued", "retrying"]
    running = sum(state.count_items(step, standing, but=order[:index]) for index, standing in enumerate(order)) - failed
    return MapProgress(
        step=step,
        name=state.steps[step].place,
        total=fan.count,
        done=len(fan.results) - fan.aborted,
        aborted=fan.aborted,
        failed=failed,
        running=running,
        waiting=fan.planned - len(fan.results) - failed - running,
    )


def open_maps(state: State) -> list[MapProgress]:
    """Those that are under way, and are not themselves part of an item."""
    return [progress(state, id) for id in state.outer if id in state.maps]


def as_wait(ask: OpenAsk) -> OpenWait:
    shared = ask.model_dump(include={"id", "kind", "event", "place", "into", "deadline"})
    return OpenWait(step=ask.tool, since=ask.asked_at, **shared)


def kept_events(state: State) -> list[KeptEvent]:
    kept = (state.mailbox.by_name[name][number] for number, name in state.mailbox.names.items())
    return [KeptEvent(event=entry.event, value=entry.value, by=entry.by, at=entry.sent_at) for entry in kept]
