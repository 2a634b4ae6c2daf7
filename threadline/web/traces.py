"""A trace, divided among places. A map is one span, and what its items did is in their own traces."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime

from threadline.logic.spans import Span, timeline
from threadline.web.places import Place, Places

_MAX_STRETCHES = 8  # of work that are told apart in one map's span


class Traces:
    def __init__(self, places: Places) -> None:
        self._places = places
        self.spans: defaultdict[Place, list[Span]] = defaultdict(list)  # in the order of their checkpoints
        self.by_id: dict[str, Span] = {}
        self.killed: defaultdict[Place, list[Span]] = defaultdict(list)  # at any depth, in items too
        self.stretches: dict[Place, list[tuple[datetime, datetime]]] = {}  # in which each map was at work
        self._positions: dict[tuple[Place, Place], int] = {}  # of each map's span, in each list
        self._holds_more: dict[str | None, bool] = {}  # by a leg that is still to come: than maps?

    def add(self, span: Span) -> None:
        """A leg comes after all that it holds."""
        self.by_id[span.span_id] = span
        place = self.place_of(span)
        for around in place.outwards() if span.outcome == "killed" else ():
            self.killed[around].append(span)
        # Each decision on an item makes new legs around its map, which say nothing more.
        is_bare = span.role in timeline.LEG_ROLES and not self._holds_more.pop(span.span_id, True)
        is_shown = span.role != "map" and not is_bare
        self._holds_more[span.parent_id] = is_shown or self._holds_more.get(span.parent_id, False)
        if span.role == "map":
            self._stretch(place, span)
        for around in place.home.outwards():
            if span.role == "map":
                self._extend(around, place, span)
            elif is_shown:
                self.spans[around].append(span)
            if around.kind == "item":
                break

    def place_of(self, span: Span) -> Place:
        places, given = self._places, span.attributes
        if step := given.get("threadline.step"):
            return places.by_step[str(step)]
        if ask := given.get("threadline.ask.id") or given.get("threadline.wait.id"):
            return places.by_ask[str(ask)]
        if map := given.get("threadline.map"):
            return places.by_step[str(map)].inner[int(str(given["threadline.item"]))]
        return places.session

    def _extend(self, around: Place, map: Place, leg: Span) -> None:
        spans = self.spans[around]
        position = self._positions.setdefault((around, map), len(spans))
        if position == len(spans):
            spans.append(leg)
        spans[position] = replace(spans[position], end=leg.end, attributes=leg.attributes, error=leg.error)

    def _stretch(self, map: Place, leg: Span) -> None:
        known = self.stretches.setdefault(map, [])
        known.append((leg.start, leg.end))
        if len(known) > _MAX_STRETCHES:
            near = min(range(_MAX_STRETCHES), key=lambda index: known[index + 1][0] - known[index][1])
            known[near : near + 2] = [(known[near][0], known[near + 1][1])]
