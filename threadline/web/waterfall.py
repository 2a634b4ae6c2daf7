"""One page of a trace, laid out in percentages of the width."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from threadline.logic.spans import Span, timeline
from threadline.logic.words import duration, plural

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


class Waterfall:
    """The spans up to `end`, or else the page that holds a checkpoint. Pages count back, so the latest is full."""

    def __init__(self, spans: Sequence[Span], by_id: Mapping[str, Span], seq: int, end: int) -> None:
        self.total = len(spans)
        reached = max(bisect_left(spans, seq + 1, key=lambda span: span.checkpoint), 1)
        self.end = min(end, self.total) or self.total - (self.total - reached) // _PAGE * _PAGE
        self.start = max(self.end - _PAGE, 0)
        self.later = self.end + _PAGE if self.end < self.total else None
        own = spans[self.start : self.end]
        self._axis = timeline.Timeline(own)
        self.pauses = self._axis.pauses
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
            left, right = (100 * self._axis.place(at.timestamp()) for at in (span.start, span.end))
            yield Row(
                id=span.span_id,
                seq=span.checkpoint,
                depth=min(depth, 4),
                name=timeline.title(span).removeprefix("execute_tool ").removeprefix("wait "),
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
    return "model" if timeline.is_model_call(span) else "tool"


def _note(span: Span) -> str:
    if span.error:
        return "killed" if span.outcome == "killed" else span.error
    if tokens := timeline.tokens(span):
        return plural(tokens, "token")
    return "" if span.role == "leg" and span.outcome == "waiting" else timeline.outcome(span)
