"""One session's pages: itself, an item or a subgraph, a whole message or state, and the forms that fork and edit."""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count, dropwhile, takewhile
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from threadline.api.stalls import has_worker
from threadline.errors import NotFound, Refused
from threadline.journal import tags
from threadline.journal.entries import MAIN
from threadline.journal.ids import attempt_id
from threadline.journal.records import Attachment
from threadline.journal.values import brief
from threadline.logic import forks, views
from threadline.logic.engine import signals
from threadline.logic.programs import files
from threadline.logic.state import State
from threadline.logic.thread import Thread
from threadline.web.inside import Inside, address
from threadline.web.paging import Paged
from threadline.web.paths import own_path
from threadline.web.places import Line, Place
from threadline.web.readings import Reading
from threadline.web.site import Site, site_of, whole
from threadline.web.story import Page, Story
from threadline.web.talk import kept_by_edit, pending, speaker
from threadline.web.text import exact
from threadline.web.waterfall import Waterfall

_LINES = 60  # of a conversation or a story, on one page
_FORKS = 5
_PICTURE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,")  # not SVG, which can hold a script


@contextmanager
def hold_at(site: Site, query: Mapping[str, str]) -> Iterator[tuple[Reading, Page]]:
    """The session that `id` names, at the checkpoint that `at` does, or else its last."""
    with site.readings.hold(site.client.session(query.get("id", "")).id) as reading:
        yield reading, _page(reading.story, query)


def _page(story: Story, query: Mapping[str, str]) -> Page:
    last = len(story.pages)
    seq = whole(query, "at", last)
    if not 1 <= seq <= last:
        known = f"Its checkpoints are 1 to {last}" if last else "It has none yet"
        raise NotFound(f'Session "{query["id"]}" has no checkpoint {seq}. {known}.')
    return story.pages[seq - 1]


def state_at(story: Story, page: Page) -> dict[str, Any]:
    threads = {MAIN: Thread(story.state.program, page.messages[: page.message_count])}
    return views.values(State(kind=story.state.kind, values=story.values(page.seq), threads=threads))


def _editable(story: Story, page: Page) -> dict[str, Any]:
    values = state_at(story, page)
    if not page.is_editable:
        return {"context": values["context"]} if story.state.kind == "agent" else {}
    return values | {"messages": files.abridged(values["messages"])} if story.state.kind == "agent" else values


def show(request: Request) -> Response:
    site, query = site_of(request), request.query_params
    id = site.client.session(query.get("id", "")).id
    with site.readings.hold(id) as reading:
        story, head = reading.story, reading.head
        assert head is not None
        common = {"id": id, "head": head, "worker": has_worker(site.client, head), "temporal": site.temporal_link(id)}
        if not story.pages:
            return site.page("unseen", **common)
        state, page = story.state, _page(story, query)
        writes, queued = story.writes(page), pending(state)
        return site.page(
            "session",
            **common,
            **_about(site, reading, story.places.session, request, page.seq),
            **_lines(page.lines, page.line_count, query),
            view=views.summary(state),
            can={name: site.visitor.may_operate and _takes(state, name) for name in ("resume", "cancel")},
            page=page,
            pinned=page.seq if query.get("at") else None,
            is_latest=not any(query.get(name) for name in ("at", "until", "spans")),
            forks=Paged(site.store.catalog.forks(id), whole(query, "forks", 1), _FORKS),
            is_unrun=_is_unrun(story),
            added=_added(story, page),
            pending=[(message, speaker(state, message), why) for message, why in queued[-_LINES:]],
            more_pending=max(len(queued) - _LINES, 0),
            typing=_typing(site, state),
            values=_shown(story, page.seq),
            writes=writes,
            before=_shown(story, page.seq - 1) if writes else {},
            is_picture=_PICTURE.match,
            file_size=files.size,
            in_words=files.in_words,
        )


def inside(request: Request) -> Response:
    """An item or a subgraph, as it is now."""
    site, query = site_of(request), request.query_params
    with hold_at(site, {"id": query.get("id", "")}) as (reading, page):
        id, place = reading.story.state.session, _place(reading.story, query)
        if place.kind in ("session", "map"):
            return RedirectResponse(address(id, place), 303)
        about, lines = _about(site, reading, place, request, page.seq), _lines(place.lines, len(place.lines), query)
        return site.page("inside", id=id, pinned=None, **about, **lines)


def _place(story: Story, query: Mapping[str, str]) -> Place:
    if (place := story.places.by_step.get(step := query.get("step", ""))) is None:
        raise NotFound(f'Session "{query["id"]}" has no step "{brief(step, 40)}". Its page leads to each item.')
    return place


def _about(site: Site, reading: Reading, place: Place, request: Request, seq: int) -> dict[str, Any]:
    story, query = reading.story, request.query_params
    shown = Inside(site, story, place, own_path(request.scope), query)
    return {
        "inside": shown,
        "here": shown.here,
        "address": partial(address, story.state.session),
        "state": story.state,
        "places": story.places,
        "last": story.state.seq,
        "origin": _origin(site, reading),
        "waterfall": Waterfall(reading.traces(), place, shown.standing, seq, whole(query, "spans", 0)),
    }


def _origin(site: Site, reading: Reading) -> dict[str, Any] | None:
    """Where a fork comes from. A source that was deleted gets no link, since its id may be another session's now."""
    if (forked := reading.story.state.forked) is None:
        return None
    is_there = reading.head and reading.head.source == forked.source and site.store.head(forked.source)
    return {"id": forked.source, "at": int(forked.source_checkpoint), "is_there": bool(is_there)}


def _is_unrun(story: Story) -> bool:
    """Whether it is a fork of a graph that had ended, and has run nothing since."""
    if story.state.forked is None or story.state.kind != "graph":
        return False
    since = range(int(story.state.forked.source_checkpoint) - 1, len(story.pages))
    return all(forks.stands_still("graph", story.pages[index].status) for index in since)


def _last_start(story: Story, page: Page) -> int | None:
    """For a checkpoint at which a graph has ended, the one at which that run began."""
    if story.state.kind != "graph" or not forks.stands_still("graph", page.status):
        return None
    earlier = dropwhile(lambda page: forks.stands_still("graph", page.status), reversed(story.pages[: page.seq]))
    run = takewhile(lambda page: not forks.stands_still("graph", page.status), earlier)
    return min((page.seq for page in run if page.is_editable), default=None)


def _lines(lines: list[Line], total: int, query: Mapping[str, str]) -> dict[str, Any]:
    end = min(whole(query, "until", total), total)
    start = max(end - _LINES, 0)
    later = end + _LINES if end + _LINES < total else None
    return {"lines": list(enumerate(lines[start:end], start)), "start": start, "left": total - end, "later": later}


def _shown(story: Story, seq: int) -> dict[str, Any]:
    values = story.values(seq)
    return tags.untagged(values) if story.state.kind == "graph" else values


def _takes(state: State, signal: str) -> bool:
    # A breakpoint has its own button, which is bound to that one ask.
    if signal == "resume" and not state.error and (state.status == "running" or state.asks):
        return False
    try:
        signals.check(state, signal)
    except Refused:
        return False
    return True


def _added(story: Story, page: Page) -> dict[str, Any]:
    """How a checkpoint changed an agent's messages."""
    before = story.pages[page.seq - 2] if page.seq > 1 else None
    if before and before.messages is not page.messages:
        old, new = before.messages[: before.message_count], page.messages[: page.message_count]
        kept = kept_by_edit(old, new)
        removed = [old[index] for index in sorted(set(range(len(old))) - set(kept.values()))]
        written = [message for index, message in enumerate(new) if index not in kept]
        return {"replaced": len(old), "removed": removed[:_LINES], "messages": written[:_LINES]}
    known = before.message_count if before else 0
    return {"replaced": None, "removed": [], "messages": page.messages[known : page.message_count][:_LINES]}


def _typing(site: Site, state: State) -> str:
    """The part of a reply that the model has streamed so far."""
    for step in state.working.values():
        if step.running and step.replies_to_user:
            return site.store.scratch.deltas(state.session, attempt_id(step.id, step.attempts), 0)
    return ""


def state(request: Request) -> Response:
    """The session's at a checkpoint, or with `step`, an item's or a subgraph's latest."""
    with hold_at(site_of(request), request.query_params) as (reading, page):
        place = _place(reading.story, request.query_params).home
        if not place.parent:
            return Response(exact(state_at(reading.story, page)), media_type="application/json")
        values = {"item": place.given, "result": place.result} if place.values is None else place.values
        return Response(exact(tags.untagged(values)), media_type="application/json")


def message(request: Request) -> Response:
    """A message in full, as plain text, or one of its pictures or files."""
    query = request.query_params
    with hold_at(site_of(request), query) as (_, page):
        index = whole(query, "line", 0)
        found = page.lines[index].message if index < page.line_count else None
    if found and "file" in query:
        with suppress(IndexError):
            return _file(found.files[whole(query, "file", 0)])
    elif found and "image" not in query:
        calls = [f"{call.name} {call.arguments}" for call in found.tool_calls]
        return PlainTextResponse("\n\n".join(filter(None, [found.content, *calls])))
    with suppress(IndexError, ValueError):
        if found and "image" in query and (picture := _PICTURE.match(url := found.images[whole(query, "image", 0)])):
            return Response(base64.b64decode(url[picture.end() :]), media_type=picture[1])
    raise NotFound("There is no such message, picture or file.")


def _file(file: Attachment) -> Response:
    """Anything but a picture is a download, since a tool's HTML must not run as this page."""
    if _PICTURE.match(f"data:{file.media_type};base64,"):
        return Response(files.content(file), media_type=file.media_type)
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(file.name or 'file', safe='')}"}
    return Response(files.content(file), media_type="application/octet-stream", headers=headers)


def fork(request: Request) -> Response:
    site = site_of(request)
    with hold_at(site, request.query_params) as (reading, page):
        id = reading.story.state.session
        names = (f"{id[:180].rstrip()}-fork{f'-{n}' if n > 1 else ''}" for n in count(1))
        return site.page(
            "change",
            action="fork",
            id=id,
            page=page,
            fields=_editable(reading.story, page),
            repeated=forks.repeated_effects(reading.checkpoints, page.seq),
            inherited=forks.inherited_undos(reading.checkpoints, page.seq),
            outlook=forks.outlook(reading.story.state.kind, page.status),
            last_start=_last_start(reading.story, page),
            name=next(name for name in names if site.store.head(name) is None),
        )


def edit(request: Request) -> Response:
    site = site_of(request)
    with hold_at(site, {"id": request.query_params.get("id", "")}) as (reading, page):
        story = reading.story
        return site.page("change", action="edit", id=story.state.session, page=page, fields=_editable(story, page))


ROUTES = [
    Route("/session", show),
    *(Route(f"/session/{page.__name__}", page) for page in (inside, state, message, fork, edit)),
]
