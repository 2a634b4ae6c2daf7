"""The pages that say what went wrong: patterns, and two sessions side by side."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from threadline.diagnosis.compare import Comparison, compare
from threadline.diagnosis.lineage import SharedPast, shared_past
from threadline.diagnosis.patterns import group
from threadline.diagnosis.patterns.detectors import KINDS
from threadline.edges.store import Head
from threadline.errors import NotFound, ThreadlineError, explain
from threadline.journal.values import brief
from threadline.web import marks
from threadline.web.paging import Paged
from threadline.web.searches import Search, search
from threadline.web.site import Site, site_of, whole

log = logging.getLogger("threadline")

_PAGE = 50  # groups, findings or rows
_GRACE = 0.3  # seconds for which a request waits for the search that it starts, which is enough for a small store
_REST = 5.0  # seconds between searches, while someone is looking
_MAX_WATCHED = 200  # sessions
_FILTERS = ("kind", "program", "step", "version", "session")


class Patterns:
    """The search runs beside the requests, which show its last result. Only the search reads through `site`."""

    def __init__(self, site: Site) -> None:
        self._client = site.client
        self._task: asyncio.Task[None] | None = None
        self._due = 0.0
        self._last: Search | None = None
        self._watched: dict[str, Head] = {}  # the sessions that were asked about lately, as they were then
        self._progress: tuple[int, int] | None = None
        self._error: str | None = None

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    @property
    def _is_searching(self) -> bool:
        return self._task is not None and not self._task.done()

    async def page(self, request: Request) -> Response:
        site, query = site_of(request), request.query_params
        wanted = {name: query[name] for name in _FILTERS if query.get(name)}
        head = await asyncio.to_thread(_check_filters, site, wanted)
        is_new = False
        if head:
            id = wanted["session"]
            self._watched.pop(id, None)
            self._watched = dict([*self._watched.items(), (id, head)][-_MAX_WATCHED:])
            is_new = not self._error and not (self._last and id in self._last.covered)
        if not self._is_searching and (is_new or time.monotonic() >= self._due):
            self._task = asyncio.create_task(self._search())
            await asyncio.wait([self._task], timeout=_GRACE)
        return await asyncio.to_thread(self._render, site, query, wanted, head, self._last, self._is_searching)

    async def _search(self) -> None:
        def note(done: int, total: int) -> None:
            self._progress = done, total

        try:
            self._last, self._error = await search(self._client, dict(self._watched), note), None
        except Exception as error:
            self._error = explain(error)
            if not isinstance(error, ThreadlineError):
                log.exception("The search for patterns failed.")
        self._due, self._progress = time.monotonic() + _REST, None

    def _render(
        self,
        site: Site,
        query: Mapping[str, str],
        wanted: dict[str, str],
        head: Head | None,
        last: Search | None,
        is_searching: bool,
    ) -> Response:
        visible, id = last.seen_from(site.store) if last else [], wanted.get("session", "")
        found, past, is_confined = visible, SharedPast(), bool(site.store.scope)
        if head:
            past, own = shared_past(site.store, id), [item for item in visible if item.session == id]
            found = [*past.inherited(visible, own), *own]
        test: dict[str, str | None] = {name: given for name, given in wanted.items() if name != "session"}
        if "version" in wanted:  # as a group's link has. Its step may be none, and then must not match every step.
            test.setdefault("step", None)
        found = [item for item in found if all(getattr(item, name) == test[name] for name in test)]
        grouped = wanted.keys() <= {"kind"}
        items: list[Any] = group(found) if grouped else found[::-1]
        covered = last.covered.get(id) if last else None
        return site.page(
            "patterns",
            wanted=wanted,
            grouped=grouped,
            items=Paged(items, whole(query, "page", 1), _PAGE),
            total=len(found),
            kinds=Counter(item.kind for item in visible),
            began_at=last and last.began_at,
            is_searching=is_searching,
            is_unread=bool(head and (covered is None or covered.hash != head.hash)),
            unreadable=_unreadable(site, id) if head else None,
            past=past,
            is_confined=is_confined,
            progress=None if is_confined else self._progress,
            has_failed=self._error is not None,
            error=None if is_confined else self._error,  # which may name any session
        )


def _check_filters(site: Site, wanted: Mapping[str, str]) -> Head | None:
    """The session that they name, if any. One that can match nothing must not pass for a clean result."""
    if "kind" in wanted and wanted["kind"] not in KINDS:
        raise NotFound(f'There is no kind "{brief(wanted["kind"])}". Use one of: {", ".join(KINDS)}.')
    if "program" in wanted and not (
        wanted["program"].isprintable() and site.store.catalog.page(program=wanted["program"], limit=1)
    ):
        raise NotFound(f'No session runs a program "{brief(wanted["program"])}".')
    if "session" not in wanted:
        return None
    if (head := site.store.head(site.client.session(wanted["session"]).id)) is None:
        raise NotFound(f'There is no session "{wanted["session"]}".')
    return head


def _unreadable(site: Site, id: str) -> str | None:
    """Why no search can read a session."""
    view = site.store.catalog.get(id)
    if view is None or view.checkpoint:
        return None
    return view.error or "No worker has seen this session yet, so it has no journal."


class Comparisons:
    """The last one is kept, so that paging through a long one aligns it once."""

    def __init__(self, site: Site) -> None:
        self._last: tuple[object, Comparison] | None = None

    async def page(self, request: Request) -> Response:
        site, query = site_of(request), request.query_params
        a, b = query.get("a", "").strip(), query.get("b", "").strip()
        found = error = None
        try:
            found = await self._compare(site, a, b) if a and b else None
        except NotFound as missing:
            error = str(missing)

        def render() -> Response:
            shown = _shown(found, query) if found else {}
            recent = site.store.catalog.page(limit=_PAGE)
            return site.page(
                "compare", 404 if error else 200, a=a, b=b, found=found, error=error, recent=recent, **shown
            )

        return await asyncio.to_thread(render)

    async def _compare(self, site: Site, a: str, b: str) -> Comparison:
        """The key is made of what this visitor sees, so it matches only if they see both."""
        key = [(id, await asyncio.to_thread(site.store.head, site.client.session(id).id)) for id in (a, b)]
        if missing := [id for id, head in key if head is None]:
            raise NotFound(f'There is no session "{missing[0]}".')
        if self._last is None or self._last[0] != key:
            self._last = key, await compare(site.client, a, b)
        return self._last[1]


def _shown(found: Comparison, query: Mapping[str, str]) -> dict[str, Any]:
    """A page of rows. The row that `row` names and the field that `field` does have nothing folded."""
    rows, opened = found.rows, whole(query, "row", 0) - 1
    first = max((found.divergence or 0) - 10, 0) if len(rows) > _PAGE else 0
    start = min(whole(query, "from", first), max(len(rows) - 1, 0))
    end = min(start + _PAGE, len(rows))
    return {
        "start": start,
        "size": _PAGE,
        "rows": [(index, rows[index], marks.cells(rows[index], index == opened)) for index in range(start, end)],
        "fields": [(item.field, marks.marked(*item.texts(), item.field == query.get("field"))) for item in found.state],
        "next_difference": next((index for index in range(end, len(rows)) if not rows[index].same), None),
    }
