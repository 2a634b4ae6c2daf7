"""Tools that are activities or workflows of their own, as the session's workflow runs them. This is workflow code."""

from base64 import b64decode, b64encode
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from datetime import timedelta

from temporalio import exceptions as x, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, RetryPolicy, WorkflowIDReusePolicy

from threadline.edges.steps import messages as m
from threadline.edges.temporal import facts

_LOOK_AGAIN = RetryPolicy(timedelta(seconds=0.25), 1.5, timedelta(seconds=30))  # which adds nothing to history
_LOOK_TIMEOUT = timedelta(seconds=10)


class Calls:
    def __init__(self) -> None:
        self.children: dict[str, str] = {}  # by attempt, the ids of child workflows that may be running

    def note_adopted(self, attempts: Iterable[m.Attempt]) -> None:
        """The very next plan may be without them, and they must then be cancelled."""
        self.children |= {attempt["id"]: attempt["child"] for attempt in attempts if attempt.get("adopted")}

    async def cancel_unwanted(self, wanted: Iterable[m.Attempt]) -> bool:
        """Returns whether there were any. It waits, since the server drops the requests of a run that has closed."""
        kept = {attempt["id"] for attempt in wanted}
        unwanted = [self.children.pop(id) for id in list(self.children) if id not in kept]
        for child in unwanted:
            with suppress(x.FailureError):  # it has ended
                await workflow.get_external_workflow_handle(child).cancel()
        return bool(unwanted)

    async def start(self, attempt: m.Attempt, call: m.Call) -> Awaitable[m.Fact]:
        """Returns once a cancellation could reach it, with its end to wait for."""
        arguments = [RawValue(Payload.FromString(b64decode(text))) for text in call["arguments"]]
        if "child" not in attempt:
            # Temporal's own retries, since no others are given the details of the last heartbeat.
            delay, max_delay = timedelta(seconds=call["delay"]), timedelta(seconds=call["max_delay"])
            running = workflow.start_activity(
                call["name"],
                args=arguments,
                result_type=RawValue,
                activity_id=f"{attempt['label']} ({attempt['id']})",
                summary=attempt["label"],
                task_queue=attempt.get("task_queue"),
                # Only then, since it would lose its place in a busy queue, and between tries its heartbeat's details.
                schedule_to_start_timeout=facts.offer_time(attempt) if call.get("unserved") else None,
                start_to_close_timeout=_duration(call["timeout"]),
                heartbeat_timeout=_duration(call["heartbeat"]),
                retry_policy=RetryPolicy(delay, 2, max_delay, call["tries"], non_retryable_error_types=["ToolError"]),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,  # for a late result
            )
            return self._end(attempt, running, call["tries"])
        self.children[attempt["id"]] = attempt["child"]
        try:
            child = await workflow.start_child_workflow(
                call["name"],
                args=arguments,
                result_type=RawValue,
                id=attempt["child"],
                task_queue=attempt.get("task_queue"),
                execution_timeout=_duration(call["timeout"]),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,  # or continuing as new would end it
            )
        except x.WorkflowAlreadyStartedError:
            return self.adopt(attempt)
        return self._end(attempt, child)

    def adopt(self, attempt: m.Attempt) -> Awaitable[m.Fact]:
        """Temporal tells only the run that started a child how it ends."""
        looking = workflow.start_activity(
            m.AWAIT_CHILD,
            attempt["child"],
            result_type=RawValue,
            summary=attempt["label"],
            start_to_close_timeout=_LOOK_TIMEOUT,
            retry_policy=_LOOK_AGAIN,
        )
        return self._end(attempt, looking)

    async def _end(self, attempt: m.Attempt, running: Awaitable[RawValue | None], tries: int = 1) -> m.Fact:
        id, started, error = attempt["id"], workflow.time(), None
        try:
            result = await running
        except x.FailureError as failure:
            result, error = None, failure
        self.children.pop(id, None)
        returned = m.Returned(attempt=id, calls=attempt["calls"], started=started, at=workflow.time())
        if error is None:
            text = b64encode(result.payload.SerializeToString()).decode() if result else ""
        else:
            cause, own = _cause(error), _own_error(error)
            if attempt["calls"] == "activity" and facts.is_untaken(own):  # with a cause, an earlier try did run
                return facts.lost(attempt, "went away between tries") if own.__cause__ else facts.unstarted(attempt)
            returned["error"], text, returned["final"] = _describe(cause)
            if tries > 1 and getattr(error, "retry_state", None) == x.RetryState.MAXIMUM_ATTEMPTS_REACHED:
                returned["tries"] = tries
            if cause is not own:
                returned["inner"] = True
            elif returned["error"] == m.CHILD_GONE:
                return m.LostFact(type="lost", attempt=id, message=text, at=workflow.time())
        return m.OutcomeFact(
            type="outcome", text=f"{text[:3999]}…" if error and len(text) > 4000 else text, returned=returned
        )


def _duration(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=seconds)


def _cause(error: BaseException) -> BaseException:
    """Without the errors that only say where it happened."""
    wraps = isinstance(error, x.ActivityError | x.ChildWorkflowError) or getattr(error, "type", "") == m.CHILD_FAILED
    return _cause(error.__cause__) if wraps and error.__cause__ else error


def _own_error(error: BaseException) -> BaseException:
    """What the activity or the child itself raised."""
    own = error.__cause__ or error
    return own.__cause__ or own if getattr(own, "type", "") == m.CHILD_FAILED else own


def _describe(error: BaseException) -> tuple[str, str, bool]:
    """Its type, its message, and whether it forbids a retry."""
    if isinstance(error, x.TimeoutError):
        silent = error.type == x.TimeoutType.HEARTBEAT
        return "timeout", "Its heartbeats stopped." if silent else "It took longer than its timeout.", False
    if isinstance(error, x.ApplicationError):
        because = f" ({error.cause})" if error.cause and str(error.cause) not in error.message else ""
        return error.type or "ApplicationError", error.message + because, error.non_retryable
    return type(error).__name__, str(error), isinstance(error, x.CancelledError | x.TerminatedError)
