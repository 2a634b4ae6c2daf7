"""How far a session's maps and waits have come, for readers."""

from datetime import datetime
from typing import Any, Literal

from threadline.journal.records import OpenAsk, Record
from threadline.logic.state import State
from threadline.logic.step_tree import Standing


class MapProgress(Record):
    """How far a map has got. Each item is in one of the counts, or hasn't begun."""

    step: str
    """The id of the map's step."""
    name: str
    """Its name, with any subgraphs that it is in, as in "month/pay_all"."""
    total: int
    """How many items it has."""
    done: int = 0
    """How many have finished."""
    aborted: int = 0
    """How many were aborted."""
    failed: int = 0
    """How many have failed."""
    waiting: int = 0
    """How many are paused."""
    running: int = 0
    """How many are at work."""


class OpenWait(Record):
    """A pause for an event or a time."""

    id: str
    """Its id in the session, such as "w1"."""
    kind: Literal["event", "sleep"]
    """Whether it is a `Wait` or a `Sleep`."""
    event: str | None = None
    """The name of the event that it waits for."""
    step: str | None = None
    """The name of the step or tool that returned it."""
    place: str | None = None
    """The subgraph or item that it comes from."""
    into: str | None = None
    """The field that takes the event's value."""
    since: datetime
    """When it began."""
    deadline: datetime | None = None
    """When it stops waiting. For a sleep, its end."""


class KeptEvent(Record):
    """An event that nothing has waited for yet."""

    event: str
    """Its name."""
    value: Any = None
    """Its value."""
    by: str | None = None
    """Who sent it."""
    at: datetime | None = None
    """When."""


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
