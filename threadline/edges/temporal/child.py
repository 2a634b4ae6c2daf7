"""Running a session from a plain Temporal workflow."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from temporalio import workflow
from temporalio.exceptions import ApplicationError, ChildWorkflowError

from threadline.edges.steps import messages as m
from threadline.errors import Refused
from threadline.journal.values import plain
from threadline.logic.labels import checked
from threadline.logic.typed.sent import exact_form


@dataclass(frozen=True)
class SessionResult:
    """How the turn that `run_session` ran has ended.

    Attributes:
        status: "idle" for an agent that answered, "done" for a graph, or "cancelled".
        reply: An agent's answer.
        output: An agent's typed answer, as JSON.
        state: A graph's last state.
        too_large: `reply`, `output` and `state` were left out. Read them with a client.
        blocked: A check stopped the message or its reply, and `reply` is the check's.
    """

    status: str
    reply: str | None = None
    output: Any = None
    state: dict[str, Any] | None = None
    too_large: bool = False
    blocked: bool = False


async def run_session(
    id: str,
    program: str,
    text: str | None = None,
    *,
    input: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
    task_queue: str | None = None,
    on_failure: Literal["wait", "raise"] = "wait",
    labels: Mapping[str, str] | None = None,
) -> SessionResult:
    """In a workflow, run one turn of an agent (`text`) or one run of a graph (`input`) as a child workflow.

    It waits through asks, with no process held. Calling again with the same id goes on with the same session. The
    session outlives its parent.

    Args:
        id: The session's id.
        program: The program's name.
        text: An agent's message.
        input: A graph's input.
        context: An agent's values for `ctx.context`.
        task_queue: The queue of the program's workers. Default: the calling workflow's.
        on_failure: "wait" until someone resumes the session, or "raise" an ApplicationError of the type
            "SessionFailed". The session can be resumed either way.
        labels: As for `Client.session`.
    """
    if on_failure not in ("wait", "raise"):
        raise _refused(id, f'`on_failure` is "wait" or "raise", not {on_failure!r}')
    # Release 1.0 dropped the input, and a caller that it ran must still replay.
    if text is not None and input and workflow.patched("threadline-refuse-text-with-input"):
        raise _refused(id, "give an agent `text` or a graph `input`, not both. An agent's values go in `context`")
    payload: dict[str, Any]
    name, payload = ("start", {"input": input or {}}) if text is None else ("message", {"text": text})
    if context is not None:
        payload |= {"context": context}
    try:
        payload |= {"labels": checked(labels)} if labels else {}
    except Refused as error:
        raise _refused(id, str(error).rstrip(".")) from None
    signal = m.SignalFact(
        type="signal",
        name=name,
        text=json.dumps(plain(payload | {"by": f"workflow {workflow.info().workflow_id}"})),
        key=f"{m.CALLER}{workflow.uuid4()}",
        at=workflow.time(),
    )
    if text is None and (exact := exact_form(payload["input"], plain(payload["input"]))):
        signal["exact"] = json.dumps(exact)
    try:
        result = await workflow.execute_child_workflow(
            program,
            m.Start(threadline=1, inbox=[signal], once=True, raises=on_failure == "raise"),
            id=id,
            task_queue=task_queue,
            task_timeout=timedelta(seconds=m.WORKFLOW_TASK_SECONDS),
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        )
    except ChildWorkflowError as error:
        if isinstance(error.cause, ApplicationError) and error.cause.type == m.SESSION_FAILED:
            raise ApplicationError(error.cause.message, type=m.SESSION_FAILED, non_retryable=True) from None
        raise
    return SessionResult(**{key: result[key] for key in SessionResult.__dataclass_fields__ if key in result})


def _refused(id: str, problem: str) -> ApplicationError:
    return ApplicationError(f'Session "{id}" was not started: {problem}.', type="Refused", non_retryable=True)
