"""Ending a turn early, so that the conversation is still valid for the next."""

from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.logic.engine.agent import plan_calls
from threadline.logic.engine.draft import Draft

_FAULT = Fault(type="cancelled", message="The session was cancelled.", remedy="none")


def cancel(draft: Draft, entry: e.Cancelled) -> None:
    state = draft.state
    for id in list(state.asks):
        draft.emit(e.Decided(ask=id, verdict="withdraw", by=entry.by, sent_at=entry.sent_at))
    for step in state.steps.values():
        if step.running:
            started = step.running.since
            draft.emit(
                e.Faulted(step=step.id, attempt=step.attempts, started_at=started, ended_at=draft.now, fault=_FAULT)
            )
    if (thread := state.threads.get(e.MAIN)) and thread.messages:
        plan_calls(draft, e.MAIN)
        for step in [state.steps[id] for id in thread.calls]:
            if not step.result:
                began = step.began or step.id in state.threads
                outcome = "after it began, and may or may not have taken effect" if began else "and did not run"
                draft.emit(e.Settled(step=step.id, cause="cancelled", value=f"This call was cancelled {outcome}."))
    draft.emit(entry)
