"""One page of a trace, laid out in percentages of the width."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from threadline.logic.spans import Span
from threadline.web.text import duration, plural

_PAGE = 60  # spans
_WORK = ("attempt", "prompt", "memory")
_SHORTEST_PAUSE = 1.0  # seconds with no step running
_PAUSE_WIDTH, _MOST_PAUSED = 12.0, 40.0  # percent, for one pause and for all
_PAST = {"approve": "approved", "reject": "rejected", "answer": "answered", "withdraw": "withdrawn"}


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


@dataclass(frozen=True)
class Pause:
    left: float
    width: float
    seconds: float


class Scale:
    """Work is drawn in proportion. Each pause gets the same narrow band, however long it was."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._runs: list[list[float]] = []  # the start and end of each stretch of work
        for start, end in sorted(_busy(spans)):
            if self._runs and start - self._runs[-1][1] <= _SHORTEST_PAUSE:
                self._runs[-1][1] = max(self._runs[-1][1], end)
            else:
                self._runs.append([start, end])
        gaps = len(self._runs) - 1
        self._band = min(_PAUSE_WIDTH, _MOST_PAUSED / max(gaps, 1))
        self._rate = (100 - self._band * gaps) / max(sum(end - start for start, end in self._runs), 1e-6)
        self._lefts, self.pauses = [0.0], []
        for (start, end), (resumed, _) in zip(self._runs, self._runs[1:], strict=False):
            self.pauses.append(Pause(self._lefts[-1] + (end - start) * self._rate, self._band, resumed - end))
            self._lefts.append(self.pauses[-1].left + self._band)

    def place(self, time: float) -> float:
        index = bisect_left(self._runs, time, key=lambda run: run[1])
        if index == len(self._runs):
            return 100.0
        return self._lefts[index] + max(time - self._runs[index][0], 0) * self._rate


def _busy(spans: Sequence[Span]) -> Iterator[tuple[float, float]]:
    for span in spans:
        start, end = span.start.timestamp(), span.end.timestamp()
        if span.role in _WORK:
            yield start, end
        else:
            yield end, end
            if span.role == "wait":
                yield start, start


class Waterfall:
    """The spans up to `end`, or else the page that holds a checkpoint. Pages count back, so the latest is full."""

    def __init__(self, spans: Sequence[Span], by_id: Mapping[str, Span], seq: int, end: int) -> None:
        self.total = len(spans)
        reached = max(bisect_left(spans, seq + 1, key=lambda span: span.checkpoint), 1)
        self.end = min(end, self.total) or self.total - (self.total - reached) // _PAGE * _PAGE
        self.start = max(self.end - _PAGE, 0)
        self.later = self.end + _PAGE if self.end < self.total else None
        own = spans[self.start : self.end]
        self._scale = Scale(own)
        self.pauses = self._scale.pauses
        self.killed = sum(span.outcome == "killed" for span in own)
        shown = {span.span_id: span for span in own}
        for span in own:
            while (parent := by_id.get(span.parent_id or "")) and parent.span_id not in shown:
                shown[parent.span_id] = span = parent
        # A leg that still runs is no span yet, so its children stand at the top until it is.
        self._children: defaultdict[str | None, list[Span]] = defaultdict(list)
        for span in sorted(shown.values(), key=lambda span: span.start):
            parent = shown.get(span.parent_id or "")
            if span.role != "session":
                self._children[parent.span_id if parent and parent.role != "session" else None].append(span)
        self.rows = list(self._walk(None, 0))

    def _walk(self, parent: str | None, depth: int) -> Iterator[Row]:
        for span in self._children[parent]:
            left, right = (self._scale.place(at.timestamp()) for at in (span.start, span.end))
            attempt = span.attributes.get("threadline.attempt", 1) if span.role == "attempt" else 1
            yield Row(
                id=span.span_id,
                seq=span.checkpoint,
                depth=min(depth, 4),
                name=span.name.removeprefix("execute_tool ").removeprefix("wait ")
                + (f" #{attempt}" if attempt != 1 else ""),
                style=_style(span),
                note=_note(span),
                length=duration(span.seconds) if span.seconds else "",
                left=round(left, 2),
                width=round(right - left, 2),
            )
            yield from self._walk(span.span_id, depth + 1)


def _style(span: Span) -> str:
    if span.error:
        return "killed" if span.outcome == "killed" else "failed"
    if span.role in ("wait", "mark", "leg", "agent"):
        return span.role
    return "model" if span.name.startswith("chat") else "tool"


def _note(span: Span) -> str:
    if span.error:
        return "killed" if span.outcome == "killed" else span.error
    tokens = [span.attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output")]
    if total := sum(count for count in tokens if isinstance(count, int)):
        return plural(total, "token")
    if span.role == "leg" and span.outcome == "waiting":
        return ""
    outcome = "" if span.outcome == "ok" else _PAST.get(span.outcome, span.outcome)
    by = span.attributes.get("threadline.by") if span.role in ("wait", "mark") else None
    return f"{outcome} by {by}".lstrip() if by else outcome
