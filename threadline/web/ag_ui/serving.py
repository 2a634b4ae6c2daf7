"""One run against its session: send what the input asks for, then follow the session until it rests."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

from ag_ui import core as ag
from pydantic import ValidationError
from sse_starlette import ServerSentEvent
from starlette.requests import Request
from starlette.responses import Response

from threadline.api import waiting
from threadline.api.client import Client
from threadline.api.connection import offered_definition
from threadline.api.sending import Sent
from threadline.api.session import Session
from threadline.errors import Refused, ThreadlineError, explain
from threadline.journal.values import brief
from threadline.logic.labels import Labels
from threadline.logic.sent import settling
from threadline.web.ag_ui.interrupts import Decision, Rights, interrupt_id
from threadline.web.ag_ui.messages import images_of, text_of
from threadline.web.ag_ui.plan import Plan
from threadline.web.ag_ui.run import Run
from threadline.web.ag_ui.transcript import Transcript
from threadline.web.api.errors import error_response, status_of, told
from threadline.web.api.sse import LAPSED, event_response
from threadline.web.visitor import Visitor, admission_of

log = logging.getLogger("threadline")

_VERDICT_SECONDS = 10.0  # how long the response waits for a worker to take or refuse a signal
# The cause names hosts, files and task queues, so it goes to the log.
_UNAVAILABLE = "The service can't go on just now. Run again with the same input: nothing is sent twice."


@dataclass(frozen=True)
class Caller:
    """What the application vouches for. None of it comes from the request's body."""

    prefix: str
    by: str
    rights: Rights
    context: Mapping[str, Any] | None
    labels: Labels

    def session_id(self, thread: str) -> str:
        """The last "/" parts the two, so that no thread id reaches under another prefix."""
        if self.prefix and (not thread or "/" in thread):
            raise Refused(f'"{brief(thread, 60)}" can\'t be a thread\'s id. Use one with no "/", such as a UUID.')
        return self.prefix + thread


async def serve(request: Request, client: Client, program: str, caller: Caller) -> Response:
    # Another site's form can post JSON as text/plain, with the customer's cookies.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return error_response(415, "Send the body as JSON, with `Content-Type: application/json`.")
    try:
        given = await asyncio.to_thread(ag.RunAgentInput.model_validate_json, await request.body(), by_name=False)
    except ValidationError as error:
        return error_response(422, f"The body is not an AG-UI RunAgentInput: {brief(explain(error), 1000)}")
    # An application's own route has checked its caller itself.
    visitor = admission.visitor if (admission := admission_of(request)) else Visitor()
    if given.resume:
        visitor.require("approver")
    try:
        id = client.session(caller.session_id(given.thread_id), labels=caller.labels).id  # which checks the labels
        client = client.acting_for({**client.store.scope, **caller.labels}, client.verified)
        session = client.session(id, program)
        transcript = Transcript(session.id)
        await _read(session, transcript)
        run = await asyncio.to_thread(Run, given, transcript, await _kind(session, transcript, program), caller.rights)
        if run.plan.messages or run.plan.start:
            visitor.require("operator")
        sent = await _deliver(session, run.plan, caller)
    except Refused as refusal:
        return error_response(status_of(refusal), told(client.store, refusal))
    except ThreadlineError as error:
        log.warning("An AG-UI run of %r could not begin: %s", program, explain(error))
        return error_response(status_of(error), _UNAVAILABLE)
    events = (_encoded(event) async for event in _events(client.session(session.id), transcript, run, sent))
    return event_response(request, events, _encoded(ag.RunErrorEvent(message=LAPSED, code="unauthorized")))


async def _read(session: Session, transcript: Transcript, until: int | None = None) -> None:
    await asyncio.to_thread(transcript.add, session.client.store.scan(session.id, transcript.state.seq, until))


async def _kind(session: Session, transcript: Transcript, program: str) -> str:
    head = await asyncio.to_thread(session.client.store.head, session.id)
    if head and head.program != program:
        raise Refused(f'Session "{session.id}" runs "{head.program}", not "{brief(program)}". Choose another thread.')
    if transcript.state.definition:
        return transcript.state.kind
    if not program.isprintable():
        raise Refused("A program's name has only printable characters.")
    return (await offered_definition(session.client, program)).kind


async def _deliver(session: Session, plan: Plan, caller: Caller) -> Sent | None:
    """Returns the last signal that no worker has refused."""
    sent = None
    for decision in plan.decisions:
        try:
            await _decide(session, decision, caller)
            sent = await _verdict(session)
        except Refused:  # unless somebody else, or the same request sent twice, has just decided it
            view = await session.view()
            if ask := next((ask for ask in view.asks if ask.seal == decision.ask.seal), None):
                if (first := settling(ask, view.pending)) is None:
                    raise
                session.last_sent = Sent(first.id, first.id)
                sent = await _verdict(session)
            plan.stale.append(interrupt_id(decision.ask))
    for index, message in enumerate(plan.messages):
        await session.send(
            text_of(message),
            message_id=message.id,
            images=images_of(message),
            context=caller.context,
            if_busy=plan.if_busy,
            history=None if index else plan.history,
            by=caller.by,
            wait=False,
        )
        sent = await _verdict(session)
    if plan.start:
        await session.start(plan.input, message_id=plan.start, by=caller.by, wait=False)
        sent = await _verdict(session)
    return sent


async def _decide(session: Session, decision: Decision, caller: Caller) -> None:
    ask = decision.ask
    options: dict[str, Any] = {"by": caller.by, "roles": caller.rights.roles, "seal": ask.seal, "wait": False}
    if decision.verdict == "approve":
        await session.approve(ask.id, arguments=decision.arguments, **options)
    elif decision.verdict == "reject":
        await session.reject(ask.id, decision.reason, **options)
    else:
        await session.answer(ask.id, decision.value, **options)


async def _verdict(session: Session) -> Sent | None:
    """Raises Refused if a worker refuses the last signal. With no worker up it is kept, and the stream waits."""
    await waiting.until_taken(session.client, session.id, session.last_sent, _VERDICT_SECONDS)
    return session.last_sent


async def _events(session: Session, transcript: Transcript, run: Run, sent: Sent | None) -> AsyncIterator[ag.BaseEvent]:
    """The session is a handle that has sent nothing, so that its stream has every sender's turns."""
    session.last_sent = sent
    for opening in await asyncio.to_thread(run.begin):
        yield opening
    try:
        if await asyncio.to_thread(session.client.store.head, session.id):
            async for event in session.stream(transcript.cursor):
                for translated in run.take(event):
                    yield translated
                if event.type == "rest":
                    await _read(session, transcript, until=int(event.cursor.partition(".")[0]) - 1)
        ending = await asyncio.to_thread(run.end)
    except Exception as error:
        if type(error) is Refused:
            ending = run.break_off("refused", explain(error))
        else:
            is_bug = not isinstance(error, ThreadlineError)
            log.warning("An AG-UI run of session %r broke off: %s", session.id, explain(error), exc_info=is_bug)
            ending = run.break_off("unavailable", _UNAVAILABLE)
    for last in ending:
        yield last


def _encoded(event: ag.BaseEvent) -> ServerSentEvent:
    return ServerSentEvent(event.model_dump_json(by_alias=True), sep="\n")
