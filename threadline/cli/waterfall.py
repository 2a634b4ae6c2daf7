"""A trace as a waterfall for the terminal."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from threadline.cli.terminal import safe
from threadline.logic.spans import Span, root_span_id

_WORK = ("attempt", "prompt", "memory")
_SHORTEST_FOLD = 1.0  # seconds
_FOLD_SHARE = 0.15  # a folded pause is drawn as long as this share of the work
_MOST_NAME, _MOST_NOTE, _LEAST_BAR, _DURATION = 48, 32, 12, 7

_WORDS = {
    "approve": "approved",
    "reject": "rejected",
    "answer": "answered",
    "withdraw": "withdrawn",
    "waiting": "paused",
    "ok": "",
}
_COLOURS = {"model": "magenta", "summary": "magenta", "prompt": "magenta", "wait": "yellow", "mark": "yellow"}
_ASCII = str.maketrans("├└│─━┄◆✕·…", "+`|-=.*x,~")


def render(spans: Sequence[Span]) -> RenderableType:
    return _Waterfall(spans) if spans else Text("No spans yet.")


class _Axis:
    """Time as a fraction of the width, with the long stretches in which no step ran folded."""

    def __init__(self, spans: Sequence[Span]) -> None:
        busy = [(span.start.timestamp(), span.end.timestamp()) for span in spans if span.role in _WORK]
        busy += [(at.timestamp(),) * 2 for span in spans for at in (span.start, span.end)]
        busy.sort()
        first = reached = busy[0][0]
        gaps = []
        for start, end in busy:
            if start - reached > _SHORTEST_FOLD:
                gaps.append((reached, start))
            reached = max(reached, end)
        self.seconds = reached - first
        work = max(self.seconds - sum(end - start for start, end in gaps), 0.001)
        fold = work * min(_FOLD_SHARE, 0.5 / max(len(gaps), 1))
        self._times, self._places = [first], [0.0]
        self.folded = 0.0
        for start, end in gaps:
            if end - start > fold:
                self._extend(start, start - self._times[-1])
                self._extend(end, fold)
                self.folded += end - start
        self._extend(reached + 1e-6, reached + 1e-6 - self._times[-1])

    def _extend(self, time: float, length: float) -> None:
        self._times.append(time)
        self._places.append(self._places[-1] + length)

    def place(self, time: float) -> float:
        index = min(bisect_right(self._times, time), len(self._times) - 1)
        (t0, t1), (p0, p1) = self._times[index - 1 : index + 1], self._places[index - 1 : index + 1]
        return (p0 + (p1 - p0) * (time - t0) / (t1 - t0)) / self._places[-1]

    def is_folded(self, place: float) -> bool:
        return bisect_right(self._places, place * self._places[-1]) % 2 == 0


@dataclass(frozen=True)
class _Row:
    span: Span
    branches: str
    name: str
    note: str


class _Waterfall:
    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans, self._axis = spans, _Axis(spans)
        self._children: defaultdict[str | None, list[Span]] = defaultdict(list)
        for span in sorted([*spans, *_open_legs(spans)], key=lambda span: span.start):
            self._children[span.parent_id].append(span)
        self._rows = [row for root in self._children[None] for row in self._walk(root, "", "")]

    def _walk(self, span: Span, branches: str, below: str) -> Iterator[_Row]:
        attempt = span.attributes.get("threadline.attempt", 1) if span.role == "attempt" else 1
        name = span.name if attempt == 1 else f"{span.name} #{attempt}"
        yield _Row(span, branches, _inert(name), _inert(_note(span)))
        children = self._children[span.span_id]
        for child in children:
            last = child is children[-1]
            yield from self._walk(child, below + ("└─ " if last else "├─ "), below + ("   " if last else "│  "))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = options.max_width - _DURATION - 3
        notes = min(max(cell_len(row.note) for row in self._rows), _MOST_NOTE, max(room * 2 // 7, 8))
        names = max(cell_len(row.branches + row.name) for row in self._rows)
        bars = room - notes - min(names, _MOST_NAME) - 2
        if bars < _LEAST_BAR:
            bars, names = 0, max(min(names, room - notes), 8)
            notes = max(room - names, 1)
        else:
            names = min(names, _MOST_NAME)
        lines = [self._heading(), Text()]
        for row in self._rows:
            span = row.span
            line = _cell(Text.assemble((row.branches, "dim"), (row.name, _name_style(span))), names)
            line.append(" " + (_duration(span.seconds) if span.seconds else "").rjust(_DURATION), "dim")
            if bars:
                line.append("  ").append_text(self._bar(span, bars))
            style = "bold red" if span.error else "yellow" if span.role == "wait" else "dim"
            line.append("  ").append_text(_cell(Text(row.note, style), notes))
            line.rstrip()
            lines.append(line)
        for line in [*lines, Text(), self._summary()]:
            if options.ascii_only:
                line.plain = line.plain.translate(_ASCII).encode("ascii", "replace").decode()
            yield line

    def _bar(self, span: Span, width: int) -> Text:
        start, end = (self._axis.place(at.timestamp()) * width for at in (span.start, span.end))
        first = min(round(start), width - 1)
        cells = range(first, max(min(round(end), width), first + 1))
        if not span.seconds:
            shape = "◆"
        elif span.role == "wait":
            shape = "┄" * len(cells)
        elif span.role in _WORK:
            shape = "━" * len(cells)
        else:
            shape = "".join("┄" if self._axis.is_folded((cell + 0.5) / width) else "─" for cell in cells)
        if span.error:
            shape = shape[:-1] + "✕"
        return Text.assemble(" " * first, (shape, _colour(span)), " " * (width - first - len(shape)))

    def _heading(self) -> Text:
        first = self._rows[0].span
        return Text.assemble((_inert(first.session), "bold"), (f"  trace {_inert(first.trace_id)}", "dim"))

    def _summary(self) -> Text:
        spans, axis = self._spans, self._axis
        killed = sum(span.outcome == "killed" for span in spans)
        failed = sum(span.outcome == "failed" and span.role in _WORK for span in spans)
        tokens = sum(map(_tokens, spans))
        costs = [span.attributes.get("threadline.usage.cost") for span in spans if _tokens(span)]
        priced = [price for price in costs if isinstance(price, float | int)]
        cost = sum(priced) if len(priced) == len(costs) else 0
        parts = [
            f"{len(spans):,} span{'s' * (len(spans) != 1)} over {_duration(axis.seconds)}",
            axis.folded and f"{_duration(axis.folded)} of pauses folded",
            killed and f"{killed} killed",
            failed and f"{failed} failed",
            tokens and f"{tokens:,} tokens",
            cost and f"${cost:.4f}",
        ]
        return Text(" · ".join(part for part in parts if isinstance(part, str)), "dim")


def _open_legs(spans: Sequence[Span]) -> Iterator[Span]:
    """A stand-in for each parent that isn't a span yet, because it is still running."""
    known = {span.span_id for span in spans}
    orphans: defaultdict[str, list[Span]] = defaultdict(list)
    for span in spans:
        if span.parent_id and span.parent_id not in known:
            orphans[span.parent_id].append(span)
    for id, children in orphans.items():
        root = root_span_id(children[0].trace_id)
        yield replace(
            children[0],
            span_id=id,
            parent_id=root if root in known else None,
            name="(still running)",
            start=min(child.start for child in children),
            end=max(child.end for child in children),
            attributes={"session.id": children[0].session, "threadline.role": "leg"},
            error=None,
        )


def _note(span: Span) -> str:
    attributes = span.attributes
    if span.outcome == "killed":
        return "killed: worker lost"
    if span.error:
        return span.error
    if source := attributes.get("threadline.fork.source"):
        return f"fork of {source} at {attributes.get('threadline.fork.at')}"
    word = _WORDS.get(span.outcome, span.outcome)
    if span.role in ("wait", "mark") and (by := attributes.get("threadline.by")):
        word = f"{word} by {by}".lstrip()
    waited = attributes.get("threadline.wait.seconds")
    if isinstance(waited, float) and waited and not span.seconds:
        return f"{word} after {_duration(waited)}"
    return word or (f"{tokens:,} tokens" if (tokens := _tokens(span)) else "")


def _tokens(span: Span) -> int:
    counts = (span.attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output"))
    return sum(count for count in counts if isinstance(count, int))


def _colour(span: Span) -> str:
    if span.error:
        return "red"
    kind = str(span.attributes.get("threadline.step.kind")) if span.role == "attempt" else span.role
    return _COLOURS.get(kind, "green" if span.role in _WORK else "blue")


def _name_style(span: Span) -> str:
    return "red" if span.error else "bold" if span.role in ("session", "turn", "leg", "agent") else ""


def _cell(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def _inert(text: str) -> str:
    """On one line, with nothing that a terminal would act on."""
    return safe(" ".join(text[:600].split()))


def _duration(seconds: float) -> str:
    if seconds < 0.0005:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h" if days < 100 else f"{days}d"
    return f"{hours}h {minutes}m" if hours else f"{minutes}m {rest}s"
