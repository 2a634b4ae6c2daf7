"""What a session, an item and a subgraph show alike: their asks, waits, maps and subgraphs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from threadline.errors import NotFound
from threadline.journal.values import brief
from threadline.logic.progress import kept_events
from threadline.web import notes
from threadline.web.cards import CARDS, Cards
from threadline.web.paging import Paged
from threadline.web.places import STATUSES, Place, Standing
from threadline.web.site import Site, whole
from threadline.web.story import Story
from threadline.web.text import link

_ITEMS, _WAITS, _ROWS = 25, 5, 10  # on one page
# By a link within a page
_KEPT = ("id", "step", "at", "open", "show", "items", "asks", "waits", "events", "rows", "forks")


@dataclass(frozen=True)
class Item:
    label: str
    given: str
    status: str
    detail: str
    place: Place | None  # None until it has begun


class Inside:
    def __init__(self, site: Site, story: Story, place: Place, path: str, query: Mapping[str, str]) -> None:
        self._story, self._path, self._query = story, path, query
        self.place, self.standing = place, Standing(story.state, story.places)
        self.asks = Paged(place.asks, whole(query, "asks", 1), CARDS)
        cards = Cards(site, story)
        self.cards = [cards.of(id) for id in self.asks.shown]
        self.sent, self.stalled = cards.sent, cards.stalled
        self.waits = Paged(place.waits, whole(query, "waits", 1), _WAITS)
        self.events = Paged([] if place.parent else kept_events(story.state), whole(query, "events", 1), _WAITS)
        self.open = next((map for map in place.inner if map.id == query.get("open") and map.kind == "map"), None)
        newest = place.inner[::-1]
        holding = newest.index(self.open) // _ROWS + 1 if self.open else 1
        self.rows = Paged(newest, whole(query, "rows", holding), _ROWS)
        self.show = query.get("show", "")
        if self.show and self.show not in STATUSES:
            raise NotFound(f'An item is never "{brief(self.show, 40)}". Show one of: {", ".join(STATUSES)}.')

    def here(self, **changes: Any) -> str:
        """This page as it is now, but for these."""
        return link(self._path, **{name: self._query.get(name) for name in _KEPT} | changes)

    def indexes(self, map: Place) -> Paged[int]:
        return Paged(self.standing.indexes(map, self.show), whole(self._query, "items", 1), _ITEMS)

    def item(self, map: Place, index: int) -> Item:
        place = map.inner[index] if index < len(map.inner) else None
        given, detail = notes.short(map.value_of(index), 120), self.detail(place) if place else ""
        return Item(f"{map.name}[{index}]", given, self.standing.status(place), detail, place)

    def detail(self, place: Place) -> str:
        """What goes with its status."""
        state = self._story.state
        if step := self.standing.failed.get(place):
            return brief(step.gave_up, 300)
        if step := self.standing.working.get(place):
            return notes.step_name(step)
        if place.asks:
            ask = state.asks[next(iter(place.asks))]
            return brief(ask.question, 200) + (f" ({len(ask.approvals)} of {ask.count})" if ask.count > 1 else "")
        if place.waits:
            return notes.waiting(state.waits.others[next(iter(place.waits))])
        return "" if place.result is None else notes.short(place.result)


def address(session: str, place: Place) -> str:
    """Of a place's page. A map is opened on the page of what it is in."""
    home = place.home
    path = "/session/inside" if home.parent else "/session"
    return link(path, id=session, step=home.id, open=place.id if home is not place else None)
