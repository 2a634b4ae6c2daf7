"""What the page's forms do. Each takes a JSON object of text fields, and answers with a message or a place to go."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from threadline.api import waiting
from threadline.api.session import Session
from threadline.errors import ForkWarning, NotFound, Refused
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief, dumps, loads
from threadline.logic.engine import asks, votes
from threadline.logic.forks import repeated_effects
from threadline.web.access import read_body
from threadline.web.session import hold_at, state_at
from threadline.web.site import Site, ask_seal, site_of
from threadline.web.text import link

Form = dict[str, str]

_PATIENCE = 15.0  # seconds for a worker to take a signal in
_FIELD = "field:"

warnings.filterwarnings("ignore", category=ForkWarning, module=__name__)  # the person has acknowledged it


class _Unacknowledged(Refused):
    def __init__(self, repeated: list[str]) -> None:
        super().__init__(
            f"The session has already run {', '.join(repeated)} after this checkpoint. "
            "The fork may run that again, under a new idempotency key. Press Fork again to go ahead."
        )
        self.repeated = repeated


async def act(request: Request) -> Response:
    site, name = site_of(request), request.path_params["name"]
    if name not in _ACTIONS:
        raise NotFound(f"There is no such action. The actions are: {', '.join(_ACTIONS)}.")
    form = _json("The request", await read_body(request, 2 * MAX_VALUE_BYTES))
    if not isinstance(form, dict) or not all(isinstance(value, str) for value in form.values()):
        raise Refused("The request must be a JSON object of text fields.")
    by = " ".join(form.get("by", "").split())[:200] or site.user
    if by is None:
        raise Refused("Put your name in the field at the top of the page first. The journal records who acted.")
    session = site.client.session(form.get("id", ""))
    try:
        target = await _ACTIONS[name](site, session, form, by) or session
    except _Unacknowledged as warning:
        return JSONResponse({"message": str(warning), "fields": {"repeats": ",".join(warning.repeated)}}, 409)
    pending = await waiting.until_taken(site.client, target.id, target.last_sent, _PATIENCE)
    go = link("/session", id=target.id) if name == "fork" or (name == "edit" and not pending) else None
    return JSONResponse({"message": pending, "go": go}, 202 if pending else 200)


def _json(what: str, text: str | bytes) -> Any:
    try:
        return loads(text)
    except ValueError as error:
        raise Refused(f"{what} is not JSON: {error}.") from None


async def _shown_ask(site: Site, session: Session, form: Form, agrees: bool) -> dict[str, Any]:
    """The ask's id and seal, if it is still the very ask that the person saw, and the person's roles."""
    roles = list(dict.fromkeys(filter(None, map(str.strip, form.get("roles", "").split(",")))))

    def check() -> dict[str, Any]:
        with hold_at(site, {"id": session.id}) as (reading, _):
            story, id = reading.story, form.get("ask", "")
            if id in story.decisions:
                raise Refused(f"Ask {id} is settled already. {story.decisions[id]}.")
            if ask_seal(session.id, ask := asks.find(story.state, id)) != form.get("seal"):
                raise Refused(f"Ask {id} is not the one that this page showed. Load the page again.")
            if agrees:
                _check_approver(ask, form.get("by", ""), roles)
            return {"ask": id, "seal": ask.seal, "roles": roles}

    return await asyncio.to_thread(check)


def _check_approver(ask: OpenAsk, name: str, roles: list[str]) -> None:
    """The worker has the last word. This says what to do in the page's terms, and with no worker too."""
    # With the server's user for a default, whoever approved and then typed their name would be two people.
    if ask.count > 1 and not votes.person(name):
        raise Refused(
            f"Ask {ask.id} needs {ask.count} different approvers. Put your name in the field at the top of the page."
        )
    escalated = ask.escalate_at is not None and ask.escalate_at <= datetime.now(UTC)
    allowed = dict.fromkeys(ask.roles + ask.escalate_to if escalated else ask.roles)
    if ask.roles and allowed.keys().isdisjoint(roles):
        raise Refused(
            f"Ask {ask.id} needs an approver with the role {' or '.join(allowed)}, and you gave "
            f"{brief(', '.join(roles)) or 'none'}. Your roles go in the field at the top of the page."
        )


async def _approve(site: Site, session: Session, form: Form, by: str) -> None:
    arguments = None
    if "arguments" in form and not isinstance(arguments := _json("The text", form["arguments"]), dict):
        raise Refused('The arguments must be a JSON object, such as {"name": "value"}.')
    await session.approve(**await _shown_ask(site, session, form, True), by=by, arguments=arguments, wait=False)


async def _reject(site: Site, session: Session, form: Form, by: str) -> None:
    reason = form.get("reason", "").strip() or None
    await session.reject(**await _shown_ask(site, session, form, False), reason=reason, by=by, wait=False)


async def _answer(site: Site, session: Session, form: Form, by: str) -> None:
    text = form.get("value", "")
    value = text if form.get("as") == "text" else _json("The answer", text)
    await session.answer(**await _shown_ask(site, session, form, value is not False), value=value, by=by, wait=False)


async def _send(site: Site, session: Session, form: Form, by: str) -> None:
    await session.view()  # the page starts no session
    await session.send(form.get("text", ""), by=by, wait=False)


async def _resume(site: Site, session: Session, form: Form, by: str) -> None:
    await session.resume(by=by, wait=False)


async def _cancel(site: Site, session: Session, form: Form, by: str) -> None:
    await session.cancel(form.get("reason", "").strip() or None, by=by, wait=False)


def _changes(form: Form, shown: dict[str, Any]) -> dict[str, Any]:
    """Only the fields that the person changed."""
    given = {key.removeprefix(_FIELD): text for key, text in form.items() if key.startswith(_FIELD)}
    values = {name: _json(f'Field "{name}"', text) for name, text in given.items()}
    return {name: value for name, value in values.items() if name not in shown or dumps(value) != dumps(shown[name])}


async def _edit(site: Site, session: Session, form: Form, by: str) -> None:
    def changes() -> dict[str, Any]:
        with hold_at(site, form) as (reading, page):
            shown, now = (state_at(reading.story, at) for at in (page, reading.story.pages[-1]))
        found = _changes(form, shown)
        if moved := [name for name in found if shown.get(name) != now.get(name)]:
            raise Refused(
                f"The session has changed {', '.join(moved)} since checkpoint {page.seq}, and this edit would undo "
                "that. Copy what you wrote, and load the page again."
            )
        return found

    await session.edit(await asyncio.to_thread(changes), by=by, wait=False)


async def _fork(site: Site, session: Session, form: Form, by: str) -> Session:
    def changes() -> tuple[int, dict[str, Any]]:
        with hold_at(site, form) as (reading, page):
            repeated = repeated_effects(reading.checkpoints, page.seq)
            if not set(repeated) <= set(form.get("repeats", "").split(",")):
                raise _Unacknowledged(repeated)
            return page.seq, _changes(form, state_at(reading.story, page))

    seq, changed = await asyncio.to_thread(changes)
    return await session.fork(form.get("name", "").strip(), seq, changed or None, by=by, wait=False)


_ACTIONS: dict[str, Callable[[Site, Session, Form, str], Awaitable[Session | None]]] = {
    "approve": _approve,
    "reject": _reject,
    "answer": _answer,
    "send": _send,
    "resume": _resume,
    "cancel": _cancel,
    "edit": _edit,
    "fork": _fork,
}
