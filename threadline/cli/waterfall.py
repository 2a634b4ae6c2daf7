"""A trace as a waterfall for the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from shlex import quote

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from threadline.cli import map_rows
from threadline.cli.terminal import safe
from threadline.logic.spans import Span, root_span_id, timeline
from threadline.logic.words import duration, plural

_MAX_NAME, _MAX_NOTE, _MIN_BAR, _DURATION = 48, 32, 12, 7

_COLOURS = dict.fromkeys((*timeline.WAIT_ROLES, "mark"), "yellow")
_ASCII = str.maketrans("├└│─━┄◆✕·…", "+`|-=.*x,~")


def render(spans: Sequence[Span], opened: Sequence[str] = ()) -> RenderableType:
    """opened: the places of big maps, or of their items, to draw in full."""
    return _Waterfall(spans, opened) if spans else Text("No spans yet.")


@dataclass(frozen=True)
class _Row:
    span: Span
    branches: str
    name: str
    note: str


class _Waterfall:
    def __init__(self, spans: Sequence[Span], opened: Sequence[str]) -> None:
        self._spans, self._axis = spans, timeline.Timeline(spans)
        self._children: defaultdict[str | None, list[Span]] = defaultdict(list)
        self._folded = map_rows.fold(spans, opened)
        drawn = self._folded.spans
        for span in sorted([*drawn, *_open_legs(drawn)], key=lambda span: span.start):
            self._children[span.parent_id].append(span)
        self._rows = [row for root in self._children[None] for row in self._walk(root, "", "")]

    def _walk(self, span: Span, branches: str, below: str) -> Iterator[_Row]:
        yield _Row(span, branches, _inert(timeline.title(span)), _inert(_note(span)))
        children = self._children[span.span_id]
        for child in children:
            last = child is children[-1]
            yield from self._walk(child, below + ("└─ " if last else "├─ "), below + ("   " if last else "│  "))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        room = options.max_width - _DURATION - 3
        notes = min(max(cell_len(row.note) for row in self._rows), _MAX_NOTE, max(room * 2 // 7, 8))
        names = max(cell_len(row.branches + row.name) for row in self._rows)
        bars = room - notes - min(names, _MAX_NAME) - 2
        if bars < _MIN_BAR:
            bars, names = 0, max(min(names, room - notes), 8)
            notes = max(room - names, 1)
        else:
            names = min(names, _MAX_NAME)
        lines = [self._heading(), Text()]
        for row in self._rows:
            span = row.span
            line = _cell(Text.assemble((row.branches, "dim"), (row.name, _name_style(span))), names)
            line.append(" " + (duration(span.seconds, compact=True) if span.seconds else "").rjust(_DURATION), "dim")
            if bars:
                line.append("  ").append_text(self._bar(span, bars))
            style = "bold red" if span.error else "yellow" if span.role in timeline.WAIT_ROLES else "dim"
            line.append("  ").append_text(_cell(Text(row.note, style), notes))
            line.rstrip()
            lines.append(line)
        for line in [*lines, Text(), *self._folded_maps(), self._summary()]:
            if options.ascii_only:
                line.plain = line.plain.translate(_ASCII).encode("ascii", "replace").decode()
            yield line

    def _bar(self, span: Span, width: int) -> Text:
        start, end = (self._axis.place(at.timestamp()) * width for at in (span.start, span.end))
        first = min(round(start), width - 1)
        cells = range(first, max(min(round(end), width), first + 1))
        if not span.seconds:
            shape = "◆"
        elif span.role in timeline.WAIT_ROLES:
            shape = "┄" * len(cells)
        elif span.role in timeline.WORK_ROLES:
            shape = "━" * len(cells)
        else:
            shape = "".join("┄" if self._axis.is_folded((cell + 0.5) / width) else "─" for cell in cells)
        if span.error:
            shape = shape[:-1] + "✕"
        return Text.assemble(" " * first, (shape, _colour(span)), " " * (width - first - len(shape)))

    def _heading(self) -> Text:
        first = self._rows[0].span
        return Text.assemble((_inert(first.session), "bold"), (f"  trace {_inert(first.trace_id)}", "dim"))

    def _folded_maps(self) -> Iterator[Text]:
        """A row has no room for all of a map's counts, or for the way to open it."""
        rows = {map_rows.place(span): span for span in self._folded.spans if span.role == "map"}
        for map, hidden in self._folded.hidden.items():
            undos = sum("threadline.undoes" in span.attributes and span.outcome == "ok" for span in hidden)
            facts = [
                map in rows and _note(rows[map]),
                undos and plural(undos, "undo"),
                f"{plural(len(hidden), 'span')} folded",
            ]
            example = map_rows.place(next((span for span in hidden if span.error), hidden[0]))
            item = dict(map_rows.items_in(example))[map]
            command = f"threadline trace {quote(hidden[0].session)} --open"
            yield Text(_inert(f"map {map}: {' · '.join(fact for fact in facts if isinstance(fact, str))}"))
            yield Text("  " + _inert(f"{command} {quote(map)}, or for one item, --open {quote(item)}"), "dim")

    def _summary(self) -> Text:
        spans, axis = self._spans, self._axis
        folded = sum(pause.seconds for pause in axis.pauses)
        killed = sum(span.outcome == "killed" for span in spans)
        failed = sum(span.outcome == "failed" and span.role in timeline.WORK_ROLES for span in spans)
        tokens = sum(map(timeline.tokens, spans))
        costs = [span.attributes.get("threadline.usage.cost") for span in spans if timeline.tokens(span)]
        priced = [price for price in costs if isinstance(price, float | int)]
        cost = sum(priced) if len(priced) == len(costs) else 0
        parts = [
            f"{plural(len(spans), 'span')} over {duration(axis.seconds, compact=True)}",
            folded and f"{duration(folded, compact=True)} of pauses folded",
            killed and f"{killed} killed",
            failed and f"{failed} failed",
            tokens and plural(tokens, "token"),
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
        where = map_rows.place(children[0]) if len(set(map(map_rows.place, children))) == 1 else ""
        yield replace(
            children[0],
            span_id=id,
            parent_id=root if root in known else None,
            name=f"{where} (still running)".lstrip(),
            start=min(child.start for child in children),
            end=max(child.end for child in children),
            attributes={"session.id": children[0].session, "threadline.role": "leg"},
            error=None,
        )


def _note(span: Span) -> str:
    attributes = span.attributes
    if span.outcome == "killed":
        return "killed: worker lost"
    if "threadline.items.total" in attributes:
        return timeline.progress(span)
    if span.error:
        return span.error
    if source := attributes.get("threadline.fork.source"):
        return f"fork of {source} at {attributes.get('threadline.fork.at')}"
    word = timeline.outcome(span)
    waited = attributes.get("threadline.wait.seconds")
    if isinstance(waited, float) and waited and not span.seconds:
        return f"{word} after {duration(waited, compact=True)}"
    return word or (plural(tokens, "token") if (tokens := timeline.tokens(span)) else "")


def _colour(span: Span) -> str:
    if span.error:
        return "red"
    if timeline.holds_calls(span):
        return "blue"
    if span.role in timeline.WORK_ROLES and timeline.is_model_call(span):
        return "magenta"
    return _COLOURS.get(span.role, "green" if span.role in timeline.WORK_ROLES else "blue")


def _name_style(span: Span) -> str:
    return "red" if span.error else "bold" if span.role in ("session", "turn", *timeline.LEG_ROLES) else ""


def _cell(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def _inert(text: str) -> str:
    """On one line, with nothing that a terminal would act on."""
    return safe(" ".join(text[:600].split()))
