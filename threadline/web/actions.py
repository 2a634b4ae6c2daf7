"""What the page's forms do. Each takes a JSON object of text fields, and answers with a message or a place to go."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from threadline.api import waiting
from threadline.api.session import Session
from threadline.errors import ForkWarning, NotFound, Refused, ServerUnavailable, StoreUnavailable, Unconfirmed
from threadline.journal import entries as e
from threadline.journal.packing import MAX_VALUE_BYTES
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief, dumps
from threadline.logic.engine import asks, votes
from threadline.logic.forks import repeated_effects
from threadline.logic.sent import DECISIONS
from threadline.web import arguments, typed_in
from threadline.web.access import read_body
from threadline.web.api.errors import told
from threadline.web.cards import call_schema, closing, is_overdue
from threadline.web.session import hold_at, state_at
from threadline.web.site import Site, ask_seal, site_of
from threadline.web.text import link
from threadline.web.typed_in import from_json

Form = dict[str, str]

_PATIENCE = 15.0  # seconds for a worker to take a signal in
_PROBE = 3.0  # seconds for the Temporal server to show that it is back
_FIELD = "field:"

warnings.filterwarnings("ignore", category=ForkWarning, module=__name__)  # the person has acknowledged it


class _Unacknowledged(Refused):
    def __init__(self, repeated: list[str]) -> None:
        super().__init__(
            f"The session has already run {', '.join(repeated)} after this checkpoint. "
            "The fork may run that again, under a new idempotency key. Press Fork again to go ahead."
        )
        self.repeated = repeated


@dataclass(frozen=True)
class _Action:
    site: Site
    session: Session
    form: Form
    by: str
    roles: list[str]


async def act(request: Request) -> Response:
    site, name = site_of(request), request.path_params["name"]
    if name not in _ACTIONS:
        raise NotFound(f"There is no such action. The actions are: {', '.join(_ACTIONS)}.")
    if not (site.visitor.may_decide if name in DECISIONS else site.visitor.may_operate):
        needed = "an approver or an operator" if name in DECISIONS else "an operator"
        return JSONResponse({"message": f"Nothing was sent: only {needed} may {name}."}, 403)
    form = from_json("The request", await read_body(request, 2 * MAX_VALUE_BYTES))
    if not isinstance(form, dict) or not all(isinstance(value, str) for value in form.values()):
        raise Refused("The request must be a JSON object of text fields.")
    action = _Action(site, site.client.session(form.get("id", "")), form, *_who(site, form))
    target = action.session
    try:
        target = await _ACTIONS[name](action) or target
        pending = await waiting.until_taken(site.client, target.id, target.last_sent, _PATIENCE)
    except _Unacknowledged as warning:
        return JSONResponse({"message": str(warning), "fields": {"repeats": ",".join(warning.repeated)}}, 409)
    except (ServerUnavailable, StoreUnavailable) as error:
        return _outage(site, error, name, target)
    except Refused:
        if name in DECISIONS and (first := await asyncio.to_thread(_decided_first, action)):
            return JSONResponse({"message": f"Your decision did not count. {first}", "lasting": True}, 400)
        raise
    # A fork that is pending, or is refused later, shows on its source.
    go = link("/session", id=action.session.id if pending else target.id) if name in ("fork", "edit") else None
    return JSONResponse({"message": pending, "go": go}, 202 if pending else 200)


def _who(site: Site, form: Form) -> tuple[str, list[str]]:
    """A sign-in says who acts, whatever the form does."""
    if site.visitor.name is not None:
        return site.visitor.name, site.visitor.roles
    # The page always sends `by`. A program that leaves it out is recorded as the API's callers are.
    if not votes.person(by := " ".join(form.get("by", "http").split())[:200]):
        raise Refused("Put your name in the field at the top of the page first. The journal records who acted.")
    return by, list(dict.fromkeys(filter(None, map(str.strip, form.get("roles", "").split(",")))))


def _outage(site: Site, error: Exception, name: str, session: Session) -> Response:
    """Says whether the action went. A fork has no handle until it is both sent and read back."""
    unsure = isinstance(error, Unconfirmed) or (name == "fork" and isinstance(error, StoreUnavailable))
    sent = True if session.last_sent else None if unsure else False
    said = {
        True: "It was sent, but what came of it can't be read yet.",
        None: "It may or may not have been sent.",
        False: "Nothing was sent.",
    }
    return JSONResponse({"message": f"{said[sent]} {told(site.store, error)}", "outage": True, "sent": sent}, 503)


async def reachable(request: Request) -> Response:
    """Whether an action on a session could be sent now. A page asks while it shows an outage."""
    client = site_of(request).client
    id = client.session(request.query_params.get("id", "")).id
    try:
        if await asyncio.to_thread(client.store.head, id):
            await asyncio.wait_for(client.gateway.describe(id), _PROBE)
    except (ServerUnavailable, StoreUnavailable, TimeoutError):
        return JSONResponse({"reachable": False})
    return JSONResponse({"reachable": True})


def _decided_first(action: _Action) -> str | None:
    """For a decision that was refused: the one that took its place, if there is one."""
    session, id = action.session.id, action.form.get("ask", "")
    with hold_at(action.site, {"id": session}) as (reading, _):
        story = reading.story
        if id in story.decisions:
            return f"Ask {id} is settled already. {story.decisions[id].rstrip('.')}."
        ask = story.state.asks.get(id)
        first = ask and closing(ask, action.site.store.sent.of(session, story.state).pending)
        return f"The {first.what} was sent before it." if first else None


async def _shown_ask(action: _Action, agrees: bool) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """What every decision is sent with, if it is still the very ask that the person saw, and the changed arguments."""
    session, form = action.session.id, action.form

    def check() -> tuple[dict[str, Any], dict[str, Any] | None]:
        with hold_at(action.site, {"id": session}) as (reading, _):
            state, id = reading.story.state, form.get("ask", "")
            if ask_seal(session, ask := asks.find(state, id)) != form.get("seal"):
                raise Refused(f"Ask {id} is not the one that this page showed. Load the page again.")
            if is_overdue(ask):
                raise Refused(f"Nothing was sent: the deadline of ask {id} has passed.")
            first = closing(ask, action.site.store.sent.of(session, state).pending)
            if first and first.signal == "cancel":  # sending a decision looks only for other decisions
                raise Refused(f"The {first.what} was sent before it.")
            if agrees:
                _check_approver(ask, action)
            changed = arguments.changed(call_schema(state, ask) or {}, ask.arguments or {}, form)
            return {"ask": id, "seal": ask.seal, "by": action.by, "roles": action.roles, "wait": False}, changed

    return await asyncio.to_thread(check)


def _check_approver(ask: OpenAsk, action: _Action) -> None:
    """The worker has the last word. This says what to do in the page's terms, and with no worker too."""
    verified = action.site.visitor.verified
    if ask.count > 1 and not (verified or "by" in action.form):
        raise Refused(f"Ask {ask.id} needs {ask.count} different approvers, so say who decides, with `by`.")
    escalated = ask.escalate_at is not None and ask.escalate_at <= datetime.now(UTC)
    allowed = dict.fromkeys(ask.roles + ask.escalate_to if escalated else ask.roles)
    if ask.roles and allowed.keys().isdisjoint(action.roles):
        own = brief(", ".join(action.roles)) or "none"
        had = f"your sign-in gives you {own}." if verified else f"you gave {own}. Roles go at the top of the page."
        raise Refused(f"Ask {ask.id} needs an approver with the role {' or '.join(allowed)}, and {had}")


async def _approve(action: _Action) -> None:
    whole = None
    if "arguments" in action.form and not isinstance(whole := from_json("The text", action.form["arguments"]), dict):
        raise Refused('The arguments must be a JSON object, such as {"name": "value"}.')
    decision, changed = await _shown_ask(action, True)
    await action.session.approve(**decision, arguments=changed if whole is None else whole)


async def _reject(action: _Action) -> None:
    decision, _ = await _shown_ask(action, False)
    await action.session.reject(**decision, reason=action.form.get("reason", "").strip() or None)


async def _answer(action: _Action) -> None:
    text, form = action.form.get("value", ""), action.form
    if not text.strip() and "otherwise" in form:
        value = from_json("The answer", form["otherwise"])
    else:
        kind: Any = form["as"] if form.get("as") in get_args(typed_in.Reading) else "json"
        value = typed_in.read("The answer", kind, text)
    decision, _ = await _shown_ask(action, value is not False)
    await action.session.answer(**decision, value=value)


async def _send(action: _Action) -> None:
    await action.session.view()  # the page starts no session
    await action.session.send(action.form.get("text", ""), by=action.by, wait=False)


def _check_drawn(action: _Action, name: str) -> None:
    """Refuse a Cancel or a Resume whose turn or failure is over, or will be once a worker takes what is pending."""
    form = action.form
    if "turn" not in form:
        return
    with hold_at(action.site, form) as (reading, page):
        state = reading.story.state
        if (form.get("trace"), form["turn"]) != (state.trace_id, str(state.turns)):
            raise Refused(f"Nothing was sent: the turn that you meant to {name} is over, and another has begun.")
        since = (entry for checkpoint in reading.checkpoints[page.seq :] for entry in checkpoint.entries)
        if name == "resume" and any(isinstance(entry, e.Resumed | e.Cancelled | e.Aborted) for entry in since):
            raise Refused("Nothing was sent: the session has been resumed or stopped since. Look at it again first.")
        for sent in action.site.store.sent.of(state.session, state).pending:
            if sent.signal in ("cancel", name) and sent.confirmed:
                raise Refused(f"Nothing was sent: the {sent.what} came before yours.")


async def _resume(action: _Action) -> None:
    await asyncio.to_thread(_check_drawn, action, "resume")
    await action.session.resume(by=action.by, wait=False)


async def _cancel(action: _Action) -> None:
    await asyncio.to_thread(_check_drawn, action, "cancel")
    await action.session.cancel(action.form.get("reason", "").strip() or None, by=action.by, wait=False)


def _changes(form: Form, shown: dict[str, Any]) -> dict[str, Any]:
    """Only the fields that the person changed."""
    given = {key.removeprefix(_FIELD): text for key, text in form.items() if key.startswith(_FIELD)}
    values = {name: from_json(f'Field "{name}"', text) for name, text in given.items()}
    return {name: value for name, value in values.items() if name not in shown or dumps(value) != dumps(shown[name])}


async def _edit(action: _Action) -> None:
    site, form = action.site, action.form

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

    await action.session.edit(await asyncio.to_thread(changes), by=action.by, wait=False)


async def _fork(action: _Action) -> Session:
    site, form = action.site, action.form

    def changes() -> tuple[int, dict[str, Any]]:
        with hold_at(site, form) as (reading, page):
            repeated = repeated_effects(reading.checkpoints, page.seq)
            if not set(repeated) <= set(form.get("repeats", "").split(",")):
                raise _Unacknowledged(repeated)
            return page.seq, _changes(form, state_at(reading.story, page))

    seq, changed = await asyncio.to_thread(changes)
    return await action.session.fork(form.get("name", "").strip(), seq, changed or None, by=action.by, wait=False)


_ACTIONS: dict[str, Callable[[_Action], Awaitable[Session | None]]] = {
    "approve": _approve,
    "reject": _reject,
    "answer": _answer,
    "send": _send,
    "resume": _resume,
    "cancel": _cancel,
    "edit": _edit,
    "fork": _fork,
}
