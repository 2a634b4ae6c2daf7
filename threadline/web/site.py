"""What every route shares: the client, the cache, the templates and the settings."""

import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any
from urllib.parse import quote, urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from threadline.api.client import Client
from threadline.edges.temporal.connection import address
from threadline.errors import NotFound, SettingError, StoreError
from threadline.journal.records import OpenAsk
from threadline.journal.tags import untagged
from threadline.journal.values import brief, fingerprint
from threadline.logic.words import duration, plural
from threadline.web import marks, text
from threadline.web.readings import Readings
from threadline.web.sign_in.settings import is_loopback
from threadline.web.visitor import Visitor, visitor_of


class Site:
    def __init__(self, client: Client, shared: bool, temporal_ui: str | None) -> None:
        """shared: people sign in, and so can sign out."""
        self.client, self.store, self.readings = client, client.store, Readings(client.store)
        self.visitor = Visitor()
        self._temporal_ui = _temporal_ui(temporal_ui)
        self._shared = shared

    def seen_by(self, visitor: Visitor) -> "Site":
        """The same site, where only the visitor's sessions exist."""
        site = copy.copy(self)
        site.visitor = visitor
        site.client = self.client.acting_for(visitor.labels, visitor.verified)
        site.store, site.readings = site.client.store, self.readings.of(site.client.store)
        return site

    def page(self, name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
        open_asks = 0
        with suppress(StoreError):  # the page that says what is wrong with the store must still open
            open_asks = self.store.catalog.count_open_asks()
        return self.bare_page(name, status, open_asks=open_asks, visitor=self.visitor, **values)

    def bare_page(self, name: str, status: int, /, **values: Any) -> HTMLResponse:
        return HTMLResponse(_templates().get_template(f"{name}.html").render(values, shared=self._shared), status)

    def temporal_link(self, session: str) -> str | None:
        if self._temporal_ui is None:
            return None
        namespace = quote(os.environ.get("TEMPORAL_NAMESPACE") or "default", safe="")
        workflows = f"{self._temporal_ui}/namespaces/{namespace}/workflows"
        if session in (".", ".."):  # a browser resolves these in a path, however they are quoted
            return text.link(workflows, query=f'WorkflowId="{session}"')
        return f"{workflows}/{quote(session, safe='')}"


@cache
def _templates() -> Environment:
    """One for the process, so that each is compiled once."""
    templates = Environment(
        loader=PackageLoader("threadline.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=text.reveal,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (text.exact, text.parsed, text.readable, duration, text.relative, text.moment, text.number)
    templates.filters.update({f.__name__: f for f in (*filters, plural, text.cost, brief, untagged)})
    templates.globals.update(link=text.link, changed_parts=text.changed_parts, seal=ask_seal, take=_take)
    templates.globals.update(equal_start=marks.equal_start)
    return templates


def _temporal_ui(given: str | None) -> str | None:
    if given := given or os.environ.get("THREADLINE_TEMPORAL_UI"):
        if not given.startswith(("http://", "https://")):
            raise SettingError(f"THREADLINE_TEMPORAL_UI is {given!r}. It must look like http://localhost:8233.")
        return given.rstrip("/")
    with suppress(ValueError):
        server = urlsplit(f"//{address()}")
        if is_loopback(server.hostname or ""):
            return f"http://localhost:{(server.port or 7233) + 1000}"
    return None


def _take(items: Any, most: int) -> list[Any]:
    return list(islice(items, most))


def ask_seal(session: str, ask: OpenAsk) -> str:
    """Names a card: the very ask that a person was shown, in its session."""
    return fingerprint(session, ask.seal)[:24]


def site_of(request: Request) -> Site:
    """As the request's visitor sees it."""
    site: Site = request.app.state.site
    return site.seen_by(visitor_of(request))


def whole(values: Mapping[str, str], name: str, default: int) -> int:
    given = values.get(name, "").strip()
    if not given:
        return default
    if not (given.isascii() and given.isdigit() and len(given) < 10):
        raise NotFound(f'"{name}" must be a whole number, not "{brief(given, 40)}".')
    return int(given)
