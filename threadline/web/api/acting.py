"""The routes that send a session a signal."""

import asyncio
import warnings
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Header, HTTPException, Request

from threadline.api.connection import stored_head
from threadline.api.session import Session
from threadline.errors import ForkWarning, NotFound, Refused
from threadline.journal.records import OpenAsk
from threadline.logic import forks
from threadline.logic.engine import asks
from threadline.logic.views import SessionView
from threadline.web.api import bodies, errors, outcome
from threadline.web.api.dependencies import ClientDep, SessionDep, actor, checked_session
from threadline.web.api.outcome import OutcomeDep

router = APIRouter(prefix="/sessions/{id}", responses=outcome.RESPONSES | errors.documented(400, 409, 413, 415))

warnings.filterwarnings("ignore", category=ForkWarning, module=__name__)  # the caller has acknowledged it

Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=255, pattern="^[ -~]+$", description="The same as `message_id`."),
]

# These routes need no body.
_RESUME, _CANCEL = bodies.ResumeBody(), bodies.CancelBody()
_APPROVE, _REJECT = bodies.ApproveBody(), bodies.RejectBody()


def _message_id(key: str | None, given: str | None) -> str | None:
    if key and given and key != given:
        raise HTTPException(422, "`Idempotency-Key` and `message_id` differ. Give one of them, or the same in both.")
    return key or given


def _pauses(body: bodies.Breakpoints) -> dict[str, Any]:
    return {"pause_before": body.pause_before, "pause_after": body.pause_after}


@router.post("/messages")
async def send_message(
    request: Request, session: SessionDep, body: bodies.MessageBody, outcome: OutcomeDep, key: Key = None
) -> SessionView:
    """Talk to an agent. The first message opens the session."""
    session = Session(session.client, session.id, body.program, labels=body.labels)
    shown = await session.send(
        body.text,
        message_id=_message_id(key, body.message_id),
        images=body.images,
        context=body.context,
        if_busy=body.if_busy,
        history=body.history,
        **_pauses(body),
        by=actor(request, body.by).name,
        wait=False,
    )
    return await outcome.of(session, shown)


@router.post("/start")
async def start(
    request: Request, session: SessionDep, body: bodies.StartBody, outcome: OutcomeDep, key: Key = None
) -> SessionView:
    """Run a graph. One that has finished keeps its state, and takes the input as an update."""
    session, id = (
        Session(session.client, session.id, body.program, labels=body.labels),
        _message_id(key, body.message_id),
    )
    shown = await session.start(body.input, message_id=id, **_pauses(body), by=actor(request, body.by).name, wait=False)
    return await outcome.of(session, shown)


@router.post("/notify")
async def notify(
    request: Request, session: SessionDep, body: bodies.NotifyBody, outcome: OutcomeDep, key: Key = None
) -> SessionView:
    """Answer the oldest wait for an event. If there is none yet, the session keeps it until there is."""
    session, id = (
        Session(session.client, session.id, body.program, labels=body.labels),
        _message_id(key, body.message_id),
    )
    shown = await session.notify(body.event, body.value, message_id=id, by=actor(request, body.by).name, wait=False)
    return await outcome.of(session, shown)


@router.post("/edit")
async def edit(request: Request, session: SessionDep, body: bodies.EditBody, outcome: OutcomeDep) -> SessionView:
    """Set fields of the state, with no reducer. An agent's fields are `messages`, `context` and `agent`."""
    return await outcome.of(session, await session.edit(body.set, by=actor(request, body.by).name, wait=False))


@router.post("/fork")
async def fork(
    request: Request, client: ClientDep, session: SessionDep, body: bodies.ForkBody, outcome: OutcomeDep
) -> SessionView:
    """Branch from a checkpoint into a new session, which runs on from there. The reply is of the new one."""
    new_id, head = checked_session(client, body.new_id).id, await stored_head(client, session.id)
    at = head.seq if body.checkpoint is None else int(body.checkpoint)
    if not body.repeat_effects and 1 <= at <= head.seq:  # `fork` refuses any other
        warning = await asyncio.to_thread(forks.warning, session.id, await session.checkpoints(), at)
        if warning:
            raise Refused(f'{warning} To fork all the same, send "repeat_effects": true.')
    labels = await asyncio.to_thread(client.store.labels.of, session.id)
    made = await session.fork(new_id, at, body.set, **_pauses(body), by=actor(request, body.by).name, wait=False)
    return await outcome.of(made, SessionView(id=made.id, program=head.program, labels=labels))


@router.post("/resume")
async def resume(
    request: Request, session: SessionDep, outcome: OutcomeDep, body: bodies.ResumeBody = _RESUME
) -> SessionView:
    """Go on after a failure or a breakpoint."""
    shown = await session.resume(**_pauses(body), skip=body.skip, by=actor(request, body.by).name, wait=False)
    return await outcome.of(session, shown)


@router.post("/cancel")
async def cancel(
    request: Request, session: SessionDep, outcome: OutcomeDep, body: bodies.CancelBody = _CANCEL
) -> SessionView:
    """End the turn. The session can be sent a new message, or started again."""
    return await outcome.of(session, await session.cancel(body.reason, by=actor(request, body.by).name, wait=False))


async def _open_ask(session: Session, ask: str, body: bodies.DecisionBody) -> OpenAsk:
    """One that is settled is refused, and one that never was is not found."""
    id = unquote(ask)

    def find() -> OpenAsk:
        with session.client.states.hold(session.id) as state:
            try:
                return asks.find(state, id)
            except Refused as error:
                if any(id == f"a{number + 1}" for number in range(state.ask_count)):
                    raise
                raise NotFound(str(error)) from None

    await stored_head(session.client, session.id)
    found = await asyncio.to_thread(find)
    if body.asked_at not in (None, found.asked_at):
        raise Refused(
            f"The decision is for another ask than the {id} that is open now, whose `asked_at` is "
            f"{found.asked_at.isoformat()}. Look again, then decide."
        )
    return found


@router.post("/asks/{ask}/approve")
async def approve(
    request: Request,
    session: SessionDep,
    ask: str,
    outcome: OutcomeDep,
    body: bodies.ApproveBody = _APPROVE,
) -> SessionView:
    """Let a call run, or say yes."""
    found = await _open_ask(session, ask, body)
    who = actor(request, body.by, body.roles, found)
    shown = await session.approve(
        found.id, arguments=body.arguments, by=who.name, roles=who.roles, seal=found.seal, wait=False
    )
    return await outcome.of(session, shown)


@router.post("/asks/{ask}/reject")
async def reject(
    request: Request, session: SessionDep, ask: str, outcome: OutcomeDep, body: bodies.RejectBody = _REJECT
) -> SessionView:
    """Keep a call from running, or say no."""
    found, who = await _open_ask(session, ask, body), actor(request, body.by, body.roles)
    shown = await session.reject(found.id, body.reason, by=who.name, roles=who.roles, seal=found.seal, wait=False)
    return await outcome.of(session, shown)


@router.post("/asks/{ask}/answer")
async def answer(
    request: Request, session: SessionDep, ask: str, body: bodies.AnswerBody, outcome: OutcomeDep
) -> SessionView:
    """Answer a question."""
    found = await _open_ask(session, ask, body)
    who = actor(request, body.by, body.roles, found)
    shown = await session.answer(found.id, body.value, by=who.name, roles=who.roles, seal=found.seal, wait=False)
    return await outcome.of(session, shown)
