"""What narrows a list of sessions or asks: a program, labels and a search."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from starlette.requests import Request

from threadline.errors import Refused
from threadline.logic import labels
from threadline.web.site import site_of
from threadline.web.text import link


def given(request: Request, name: str) -> str:
    return request.query_params.get(name, "").replace("\0", "").strip()


class Filters:
    """A search is for a label if any session has it, which an index tells. Only otherwise are ids looked through."""

    def __init__(self, request: Request, path: str, *others: str) -> None:
        """others: the names of what else the page's links keep."""
        self.path, self.search, self.program = path, given(request, "search"), given(request, "program")
        self.kept = {name: given(request, name) for name in (*others, "in")}
        self.labels: dict[str, str] = {}
        self.problem: str | None = None
        for pair in filter(str.strip, request.query_params.getlist("label")):
            try:
                self.labels |= _pair(pair)  # a second value for a key takes the place of the first
            except Refused as error:
                self.problem = str(error)
        self._visible = site_of(request).store.catalog
        self.catalog, self.id_part = self._visible.within(self.labels), self.search
        if self.search and self.kept["in"] != "ids":
            self._search_labels()

    def _search_labels(self) -> None:
        ways = [self.catalog.within({}, self.search)]
        with suppress(Refused):
            ways.insert(0, self.catalog.within(_pair(self.search)))
        if found := next((way for way in ways if not way.is_empty()), None):
            self.catalog, self.id_part = found, ""

    @property
    def is_set(self) -> bool:
        return bool(self.search or self.program or self.labels or any(self.kept.values()))

    @property
    def pairs(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.labels.items()]

    def programs(self, shown: Iterable[str]) -> list[str]:
        return sorted(filter(None, {*self._visible.offered_programs(), *shown, self.program}))

    def here(self, **changes: Any) -> str:
        """The list as it is narrowed now, but for these."""
        return link(
            self.path, **{"search": self.search, "program": self.program, "label": self.pairs, **self.kept, **changes}
        )

    def with_label(self, key: str, value: str) -> str:
        return self.here(label=[f"{k}={v}" for k, v in (self.labels | {key: value}).items()], search=None)

    def without(self, pair: str) -> str:
        return self.here(label=[other for other in self.pairs if other != pair])


def _pair(text: str) -> dict[str, str]:
    return labels.parsed(["=".join(part.strip() for part in text.split("=", 1))])
