"""For the terminal's waterfall: the spans of a big map as one row, however many legs it ran in."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from threadline.errors import NotFound
from threadline.logic.spans import Span, root_span_id, timeline

MAX_OPEN_ITEMS = 10  # a map of more is folded


@dataclass
class Folded:
    """The spans to draw, and by each folded map's place, those that its row stands for."""

    spans: list[Span]
    hidden: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))


def place(span: Span) -> str:
    return str(span.attributes.get("threadline.place", ""))


def items_in(place: str) -> Iterator[tuple[str, str]]:
    """The place of each map around a place, and of its item, outermost first."""
    return ((place[: found.start()], place[: found.end()]) for found in re.finditer(r"\[\d+]", place))


def fold(spans: Sequence[Span], opened: Sequence[str] = ()) -> Folded:
    """`opened` has the places of maps and items to draw in full."""
    items: defaultdict[str, set[str]] = defaultdict(set)
    for where in {place(span) for span in spans}:
        for map, item in items_in(where):
            items[map].add(item)
    maps = [span for span in spans if span.role == "map"]
    _check(spans[0].session, opened, items | {place(span): items[place(span)] for span in maps})
    big = {map for map in items if len(items[map]) > MAX_OPEN_ITEMS}
    big |= {place(span) for span in maps if _total(span) > MAX_OPEN_ITEMS}
    big -= set(opened)
    shown = {*opened, *(item for where in opened for _, item in items_in(where))}

    @cache
    def hider(where: str) -> str | None:
        return next((map for map, item in items_in(where) if map in big and item not in shown), None)

    result = Folded([])
    parts: defaultdict[object, list[Span]] = defaultdict(list)  # by the map's step
    for span in spans:
        if hiding := hider(place(span)):
            result.hidden[hiding].append(span)
        elif span.role == "map" and place(span) in big:
            parts[span.attributes["threadline.step"]].append(span)
        else:
            result.spans.append(span)
    rows = {step: _joined(found) for step, found in parts.items()}
    moved = {part.span_id: rows[step].span_id for step, found in parts.items() for part in found}
    for map, hidden in result.hidden.items():
        rows |= _still_running(map, hidden, rows)
    drawn = [*_with_events_joined(result.spans), *rows.values()]
    drawn = [replace(span, parent_id=moved[span.parent_id]) if span.parent_id in moved else span for span in drawn]
    result.spans = _without_emptied(drawn, {span.parent_id for span in spans})
    return result


def _check(session: str, opened: Sequence[str], items: dict[str, set[str]]) -> None:
    for where in opened:
        if where not in items and where not in items.get(where.rpartition("[")[0], ()):
            known = ", ".join(sorted(map for map in items if "[" not in map)) or "none"
            raise NotFound(f'The trace of session "{session}" has no map or item "{where}". Its maps: {known}.')


def _total(span: Span) -> int:
    total = span.attributes.get("threadline.items.total")
    return total if isinstance(total, int) else 0


def _joined(parts: list[Span]) -> Span:
    """It has the last part's counts. If it outlasts a leg it goes under the root."""
    last = replace(parts[-1], name=f"map {place(parts[-1])}")
    return last if len(parts) == 1 else replace(last, start=parts[0].start, parent_id=root_span_id(last.trace_id))


def _with_events_joined(spans: list[Span]) -> list[Span]:
    """An event that comes early belongs to no item yet, but a map may have one for each."""
    kept = [span for span in spans if (span.role, span.name) == ("mark", "event kept")]
    if len(kept) <= MAX_OPEN_ITEMS:
        return spans
    ids = {span.span_id for span in kept}
    row = replace(kept[0], name=f"{len(kept):,} events kept", attributes={"threadline.role": "mark"})
    return [row, *(span for span in spans if span.span_id not in ids)]


def _still_running(map: str, hidden: list[Span], rows: dict[object, Span]) -> dict[object, Span]:
    """A row for a map whose items have worked since its last span, so that its counts aren't known yet."""
    found: dict[object, Span] = {}
    for span in hidden:
        step = span.attributes.get("threadline.map")
        is_own = span.role == "attempt" and [*items_in(place(span))][-1][0] == map
        row = found.get(step) or rows.get(step)
        is_apart = span.attributes.get("threadline.step.kind") in ("undo", "notify")  # these may outlast the map
        if is_own and not is_apart and (row is None or span.checkpoint > row.checkpoint):
            found[step] = replace(
                row or replace(span, span_id=f"map {step}", parent_id=root_span_id(span.trace_id)),
                name=f"map {map}",
                end=span.end,
                attributes={"threadline.role": "map", "threadline.place": map, "threadline.outcome": "running"},
                error=None,
            )
    return found


def _without_emptied(spans: list[Span], parents: set[str | None]) -> list[Span]:
    """Leave out the legs that held nothing but a folded map. The last stays, since it says how things stand."""
    last = next((span for span in reversed(spans) if span.role == "leg"), None)
    while True:
        holding = {span.parent_id for span in spans}
        emptied = (span for span in spans if span.span_id in parents and span.span_id not in holding)
        gone = {s.span_id for s in emptied if s.role in timeline.LEG_ROLES and s.role != "map" and s is not last}
        if not gone:
            return spans
        spans = [span for span in spans if span.span_id not in gone]
