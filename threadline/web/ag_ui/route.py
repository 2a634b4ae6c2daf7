"""The route. The `ag-ui-protocol` package is imported when the first run comes in."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from threadline.api.client import Client
from threadline.errors import DefinitionError, missing_extra
from threadline.logic.labels import Labels
from threadline.web.api.callers import callers_span
from threadline.web.api.dependencies import ClientDep, LabelsDep
from threadline.web.api.errors import Problem, documented, error_response
from threadline.web.visitor import visitor_of

router = APIRouter(tags=["AG-UI"])

_DATA = {"type": "object", "required": ["type"], "properties": {"type": {"type": "string"}}}
_EVENT = {
    "type": "object",
    "properties": {"data": {"type": "string", "contentMediaType": "application/json", "contentSchema": _DATA}},
}


class AgUiMessage(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: str = Field(description="A user's message is sent once under its id, however often it is given.")
    role: str
    content: Any = None


class AgUiResumeEntry(BaseModel):
    model_config = ConfigDict(extra="allow")

    interruptId: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiRunInput(BaseModel):
    """The outline of AG-UI's `RunAgentInput`. The protocol's own schema is applied too."""

    model_config = ConfigDict(extra="allow")

    threadId: str = Field(description="The session's id.")
    runId: str
    messages: list[AgUiMessage]
    resume: list[AgUiResumeEntry] | None = None
    state: Any = Field(None, description="A graph's input, on the first run of a thread.")
    forwardedProps: Any = Field(None, description="`ifBusy` for an agent, and `start` for a graph.")


@router.post(
    "/ag-ui/{program}",
    summary="Run an agent or a graph for an AG-UI front end",
    response_class=Response,
    responses={
        200: {
            "description": "AG-UI events, from RUN_STARTED to RUN_FINISHED or RUN_ERROR.",
            "content": {"text/event-stream": {"itemSchema": _EVENT}},
        },
        **documented(400, 409, 413, 415),
        503: {"model": Problem, "description": "The store or the Temporal server is away, or the extra is missing."},
    },
)
async def ag_ui(program: str, body: AgUiRunInput, request: Request, client: ClientDep, labels: LabelsDep) -> Response:
    who = visitor_of(request)
    roles = who.roles if who.may_decide else []
    return await ag_ui_response(
        request,
        client,
        unquote(program),
        by=who.name,
        roles=roles,
        decides=who.may_decide,
        writes_history=True,
        labels=labels,
    )


async def ag_ui_response(
    request: Request,
    client: Client,
    program: str,
    *,
    prefix: str = "",
    by: str | None = None,
    roles: Sequence[str] = (),
    decides: bool = False,
    writes_history: bool = False,
    context: Mapping[str, Any] | None = None,
    labels: Labels | None = None,
) -> Response:
    """Answer an AG-UI request, in a Starlette or FastAPI route that has checked who sent it.

    Args:
        request: The route's request.
        client: Reaches the sessions.
        program: The name of the program that a new thread runs.
        prefix: Put before the thread id to make the session's id, so that nobody reaches another's threads.
            It must end with "/", and a thread id may then have none.
        by: The name that the journal records. Default: "ag-ui".
        roles: Those that the person has, for an ask that needs one.
        decides: Whether the person may decide asks that name no role, such as the approval of their own refund.
        writes_history: Whether a new thread opens with the earlier messages that the browser sends. No check sees
            the agent's or the tools' among them.
        context: An agent's trusted `context`, sent with each message.
        labels: A new thread's session gets them, and one that lacks them can be neither read nor changed.

    Returns:
        The run's events, or an error as JSON.
    """
    if prefix != "" and not (isinstance(prefix, str) and prefix.endswith("/")):
        raise DefinitionError(
            f'`prefix` must be text that ends with "/", not {prefix!r}. '
            'Otherwise thread "2a" of customer "1" would be thread "a" of customer "12".'
        )
    if find_spec("ag_ui") is None:
        return error_response(503, missing_extra("Serving AG-UI", "ag-ui"))
    from threadline.web.ag_ui.interrupts import Rights
    from threadline.web.ag_ui.serving import Caller, serve

    rights = Rights([roles] if isinstance(roles, str) else roles, decides, writes_history)
    with callers_span(request.headers):
        return await serve(request, client, program, Caller(prefix, by or "ag-ui", rights, context, labels or {}))
