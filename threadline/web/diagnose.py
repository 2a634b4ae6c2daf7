"""The pages that say what went wrong: patterns, and two sessions side by side."""

import asyncio
import logging
import time
from collections import Counter
from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response

from threadline.diagnosis.compare import Comparison, compare
from threadline.diagnosis.patterns import Finding, find_patterns, group
from threadline.errors import NotFound, ThreadlineError, explain
from threadline.web.site import Site, whole

log = logging.getLogger("threadline")

_PAGE = 50  # groups, findings or rows
_GRACE = 0.3  # seconds for which a first request waits, which is enough for a small store
_REST = 5.0  # seconds between searches, while someone is looking
_FILTERS = ("kind", "program", "step", "version", "session")


class Patterns:
    """The search runs beside the requests, which show its last result."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._task: asyncio.Task[None] | None = None
        self._due = 0.0
        self._findings: list[Finding] = []
        self._found_at: datetime | None = None
        self._progress: tuple[int, int] | None = None
        self._error: str | None = None

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def page(self, request: Request) -> Response:
        if (self._task is None or self._task.done()) and time.monotonic() >= self._due:
            self._task = asyncio.create_task(self._search())
            await asyncio.wait([self._task], timeout=0 if self._found_at else _GRACE)
        return await asyncio.to_thread(self._render, request)

    async def _search(self) -> None:
        def note(done: int, total: int) -> None:
            self._progress = done, total

        try:
            self._findings = await find_patterns(self._site.client, on_progress=note)
            self._found_at, self._error = datetime.now(UTC), None
        except Exception as error:
            self._error = explain(error)
            if not isinstance(error, ThreadlineError):
                log.exception("The search for patterns failed.")
        self._due, self._progress = time.monotonic() + _REST, None

    def _render(self, request: Request) -> Response:
        query, found_at = request.query_params, self._found_at
        wanted = {name: query[name] for name in _FILTERS if query.get(name)}
        # A group's link has a version. Its step may be none, and then must not match every step.
        test = {"step": None} | wanted if "version" in wanted else wanted
        found = [item for item in self._findings if all(getattr(item, name) == test[name] for name in test)]
        grouped = wanted.keys() <= {"kind"}
        items = group(found) if grouped else found[::-1]
        page = max(whole(query, "page", 1), 1)
        return self._site.page(
            "patterns",
            wanted=wanted,
            grouped=grouped,
            items=items[(page - 1) * _PAGE : page * _PAGE],
            total=len(found),
            page=page,
            more=len(items) > page * _PAGE,
            kinds=Counter(item.kind for item in self._findings),
            found_at=found_at,
            progress=self._progress,
            error=self._error,
        )


class Comparisons:
    """The last one is kept, so that paging through a long one aligns it once."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._last: tuple[object, Comparison] | None = None

    async def page(self, request: Request) -> Response:
        query = request.query_params
        a, b = query.get("a", "").strip(), query.get("b", "").strip()
        found = error = None
        try:
            found = await self._compare(a, b) if a and b else None
        except NotFound as missing:
            error = str(missing)
        first = max((found.divergence or 0) - 10, 0) if found and len(found.rows) > _PAGE else 0
        start = whole(query, "from", first)

        def render() -> Response:
            return self._site.page(
                "compare",
                404 if error else 200,
                a=a,
                b=b,
                found=found,
                error=error,
                start=start,
                size=_PAGE,
                recent=self._site.store.catalog.page(limit=_PAGE),
            )

        return await asyncio.to_thread(render)

    async def _compare(self, a: str, b: str) -> Comparison:
        client = self._site.client
        key = [(id, await asyncio.to_thread(client.store.head, client.session(id).id)) for id in (a, b)]
        if self._last is None or self._last[0] != key:
            self._last = key, await compare(client, a, b)
        return self._last[1]
