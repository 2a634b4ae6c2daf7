"""Where things happen: the session, its maps, their items, and subgraphs. Unlike the state, it keeps finished ones."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from threadline.journal import entries as e
from threadline.journal.records import Message
from threadline.logic.state import State
from threadline.logic.step import Step

Tone = Literal["plain", "good", "bad", "killed", "warn"]

NOT_BEGUN = "not begun"
# An item is "stopped" or "undone" when what it is part of is aborted or cancelled, before or after its own end.
STATUSES = ("done", "undone", "aborted", "stopped", "failed", "waiting", "running", NOT_BEGUN)


@dataclass(frozen=True, slots=True)
class Line:
    """In a conversation or a story: a message, or a note on what happened."""

    seq: int
    message: Message | None = None
    text: str = ""  # the note, or for a result its tool
    tone: Tone = "plain"
    opens: "Place | None" = None  # the map or subgraph that it is about
    writes: list[e.Changed] | None = None
    speaker: str = ""
    label: str = ""  # how the message came, or what became of it
    is_left_out: bool = False  # it isn't in the conversation, and the model wasn't given it
    verified: bool | None = None  # whether the name in a note came from a sign-in. None if it names nobody.


@dataclass(eq=False, slots=True)
class Place:
    id: str = e.MAIN  # its step's
    kind: Literal["session", "map", "item", "subgraph"] = "session"
    label: str = ""  # as in "pay_all[17]/kyc"
    parent: "Place | None" = field(default=None, repr=False)
    index: int = 0  # of an item
    lines: list[Line] = field(default_factory=list)
    inner: list["Place"] = field(default_factory=list)  # a map's items that have begun, or else its maps and subgraphs
    asks: dict[str, None] = field(default_factory=dict)  # those that are open in it, at any depth
    waits: dict[str, None] = field(default_factory=dict)  # likewise, for events and time
    values: dict[str, Any] | None = None  # a graph's state, with tags
    count: int = 0  # of a map's items
    items: Any = None  # their values, with tags
    end: Literal["done", "aborted", "undone"] | None = None
    result: Any = None  # with tags. For one that was aborted, the reason.

    def outwards(self) -> Iterator["Place"]:
        """This one, and each that it is inside."""
        place: Place | None = self
        while place:
            yield place
            place = place.parent

    @property
    def name(self) -> str:
        """Its part of the label."""
        return self.label.removeprefix(self.parent.label).removeprefix("/") if self.parent else ""

    @property
    def home(self) -> "Place":
        """Whose story and page it is on. A map has none of its own."""
        return self.parent if self.parent and self.kind == "map" else self

    @property
    def item(self) -> "Place | None":
        """The innermost that it is, or is part of."""
        return next((place for place in self.outwards() if place.kind == "item"), None)

    @property
    def given(self) -> Any:
        """An item's value."""
        return self.parent.value_of(self.index) if self.parent else None

    def value_of(self, index: int) -> Any:
        return self.items[index] if isinstance(self.items, list) else self.items  # or the sentence for a lost list


class Places:
    def __init__(self) -> None:
        self.session = Place()
        self.by_step: dict[str, Place] = {e.MAIN: self.session}  # the one that each step opened, or else is in
        self.by_ask: dict[str, Place] = {}

    def of(self, entry: e.Entry) -> Place:
        match entry:
            case e.Planned():  # an undo belongs with the step that it undoes, wherever it runs
                return self.by_step[entry.undoes or entry.parent]
            case e.Asked():
                return self.by_step[entry.ask.step or entry.frame]
            case e.Framed():
                return self.by_step[entry.frame]
            case e.Aborted():
                return self.by_step[entry.scope]
            case e.Decided() | e.Voted() | e.Escalated() | e.EventRefused():
                return self.by_ask[entry.ask]
        return self.by_step[getattr(entry, "step", None) or getattr(entry, "thread", e.MAIN)]

    def follow(self, state: State, entry: e.Entry, place: Place) -> None:
        """After the state has taken the entry in."""
        match entry:
            case e.Planned():
                self.by_step[entry.step] = _opened(state.steps[entry.step], place)
            case e.FrameOpened():
                place.values = state.frames[entry.step].values
            case e.MapOpened():
                place.count, place.items = entry.count, state.maps[entry.step].items
            case e.Finished() | e.Settled() if entry.step == place.id and entry.step not in state.unfinished:
                place.end = "aborted" if isinstance(entry, e.Settled) and entry.cause == "aborted" else "done"
                place.result = entry.value
            case e.Reset() if entry.step == place.id:
                place.inner, place.values, place.count = [], None, 0
            case e.Undone():
                for around in place.outwards():
                    around.end = "undone" if around.end == "done" else around.end
            case e.Asked(ask=ask):
                self.by_ask[ask.id] = place
                for around in place.outwards():
                    (around.asks if ask.for_people else around.waits)[ask.id] = None
            case e.Decided():
                self._close(entry.ask)
            case e.Forked():
                for id in [*self.session.asks, *self.session.waits]:
                    self._close(id)

    def _close(self, ask: str) -> None:
        for around in self.by_ask[ask].outwards():
            around.asks.pop(ask, None)
            around.waits.pop(ask, None)


def _opened(step: Step, around: Place) -> Place:
    if step.planned.map:
        place = Place(step.id, "item", step.place, around, step.planned.index or 0)
    elif step.traits.opens_map or step.traits.opens_frame:
        place = Place(step.id, "map" if step.traits.opens_map else "subgraph", step.place, around)
    else:
        return around
    around.inner.append(place)
    return place


class Standing:
    """How each place stands at the last checkpoint."""

    def __init__(self, state: State, places: Places) -> None:
        self.state, self.places = state, places
        self.failed, self.working = (
            {
                around: step
                for step in reversed(steps.values())
                if not step.traits.background
                for around in places.by_step[step.id].outwards()
            }
            for steps in (state.given_up, state.working)
        )

    def status(self, place: Place | None) -> str:
        if place is None:
            return NOT_BEGUN
        if place in self.failed:
            return "failed"
        if place in self.working:
            return "running"
        if place.asks or place.waits:
            return "waiting"
        return place.end or ("waiting" if place.id in self.state.unfinished else "stopped")

    def counts(self, map: Place) -> dict[str, int]:
        """Of its items, for each status that any has."""
        found = Counter(self.status(item) for item in map.inner) + Counter({NOT_BEGUN: map.count - len(map.inner)})
        return {status: found[status] for status in STATUSES if found[status]}

    def indexes(self, map: Place, status: str) -> list[int] | range:
        """Of its items with that status. With none, of all."""
        if status in ("", NOT_BEGUN):
            return range(len(map.inner) if status else 0, map.count)
        return [item.index for item in map.inner if self.status(item) == status]
