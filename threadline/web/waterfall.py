"""One page of a trace, laid out in percentages of the width."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from threadline.logic.spans import Span, timeline
from threadline.logic.words import duration, plural
from threadline.web.notes import step_name
from threadline.web.paging import Paged
from threadline.web.places import Place, Standing
from threadline.web.traces import Traces

_PAGE = 60  # spans


@dataclass(frozen=True)
class Row:
    id: str
    seq: int
    depth: int
    name: str
    style: str
    note: str
    length: str
    left: float
    width: float
    opens: Place | None  # a map


@dataclass(frozen=True)
class Unfinished:
    name: str
    style: str
    note: str
    opens: Place | None = None


class Waterfall:
    """The spans up to `end`, or else the page that holds a checkpoint. Pages count back, so the latest is full."""

    def __init__(self, traces: Traces, place: Place, standing: Standing, seq: int, end: int) -> None:
        self._place, self._standing, spans = place, standing, traces.spans[place]
        self.total = len(spans)
        reached = max(bisect_left(spans, seq + 1, key=lambda span: span.checkpoint), 1)
        self.end = min(end, self.total) or self.total - (self.total - reached) // _PAGE * _PAGE
        self.start = max(self.end - _PAGE, 0)
        self.later = self.end + _PAGE if self.end < self.total else None
        own = spans[self.start : self.end]
        self._maps = {span.span_id: traces.place_of(span) for span in own if span.role == "map"}
        at_work = [
            replace(traces.by_id[id], start=start, end=end, attributes={"threadline.role": "attempt"})
            for id, map in self._maps.items()
            for start, end in traces.stretches[map]
        ]
        self._axis = timeline.Timeline(own + at_work)
        self.pauses = self._axis.pauses
        kills = traces.killed[place]
        self.killed = len(kills)
        # The count leads from each kill to the one before, and from the first to the last.
        self.kill = kills[bisect_left(kills, seq, key=lambda span: span.checkpoint) - 1] if kills else None
        self.killed_in_items = sum(traces.place_of(span).item is not place.item for span in kills)
        shown = {span.span_id: span for span in own}
        for span in own:
            while (parent := traces.by_id.get(span.parent_id or "")) and parent.span_id not in shown:
                if place not in traces.place_of(parent).outwards():
                    break
                shown[parent.span_id] = span = parent
        # A leg that still runs is no span yet, so its children stand at the top until it is.
        self._children: defaultdict[str | None, list[Span]] = defaultdict(list)
        for span in sorted(shown.values(), key=lambda span: span.start):
            parent = shown.get(span.parent_id or "")
            if span.role != "session":
                self._children[parent.span_id if parent and parent.role != "session" else None].append(span)
        self.rows = list(self._walk(None, 0))
        self.unfinished = Paged([] if self.later else list(self._unfinished()), 1, _PAGE)

    def _walk(self, parent: str | None, depth: int) -> Iterator[Row]:
        for span in self._children[parent]:
            left, right = (100 * self._axis.place(at.timestamp()) for at in (span.start, span.end))
            name = timeline.title(span).removeprefix("execute_tool ").removeprefix("wait ")
            map = self._maps.get(span.span_id)
            yield Row(
                id=span.span_id,
                seq=span.checkpoint,
                depth=min(depth, 4),
                name=name.replace(f" in {self._place.label}", "") if self._is_own(span) else name,
                style=_style(span),
                note=self._progress(map) if map else _note(span),
                length=duration(span.seconds) if span.seconds else "",
                left=round(left, 2),
                width=round(right - left, 2),
                opens=map,
            )
            yield from self._walk(span.span_id, depth + 1)

    def _is_own(self, span: Span) -> bool:
        return span.attributes.get("threadline.place") == self._place.label

    def _progress(self, map: Place) -> str:
        counts = self._standing.counts(map)
        done = f"{counts.pop('done', 0):,} of {map.count:,} done"
        return ", ".join([done, *(f"{count:,} {status}" for status, count in counts.items())])

    def _unfinished(self) -> Iterator[Unfinished]:
        """What is under way, and so is no span yet. A map stands for its items."""
        state, places, place, item = self._standing.state, self._standing.places, self._place, self._place.item

        def is_shown(other: Place) -> bool:
            return other.item is item and place in other.outwards()

        for map in (places.by_step[id] for id in state.maps if id in state.unfinished):
            if is_shown(map) and map not in self._maps.values():
                yield Unfinished(f"map {map.name}", "running depth-1", self._progress(map), map)
        for step in state.working.values():
            if step.running and is_shown(places.by_step[step.id]):
                yield Unfinished(step_name(step), "running depth-1", "running")
        for id in (*place.asks, *place.waits):
            if is_shown(places.by_ask[id]):
                ask = state.waits.ask(id)
                yield Unfinished(f"{ask.kind} {ask.event or ask.tool or ''}", "wait", "open")


def _style(span: Span) -> str:
    if span.error:
        return "killed" if span.outcome == "killed" else "failed"
    if span.role in ("mark", "leg", "map"):
        return span.role
    if span.role in (*timeline.WAIT_ROLES, *timeline.LEG_ROLES):
        return "wait" if span.role in timeline.WAIT_ROLES else "agent"
    if timeline.holds_calls(span):
        return "agent"
    return "model" if timeline.is_model_call(span) else "tool"


def _note(span: Span) -> str:
    if span.error:
        return "killed" if span.outcome == "killed" else span.error
    if tokens := timeline.tokens(span):
        return plural(tokens, "token")
    note = "" if span.role == "leg" and span.outcome == "waiting" else timeline.outcome(span)
    by, is_verified = span.attributes.get("threadline.by"), span.attributes.get("threadline.verified")
    return f"{note} (unverified)" if by and not is_verified and note.endswith(str(by)) else note
