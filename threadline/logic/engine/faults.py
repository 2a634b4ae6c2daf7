"""What follows an attempt that ended with no result."""

from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.journal.values import brief, fingerprint
from threadline.logic.engine import approvals, window
from threadline.logic.engine.draft import Draft
from threadline.logic.programs.options import Retry
from threadline.logic.step import Step

_HOOK_RETRY = Retry(attempts=8)
_LOSSES = Retry(attempts=20, delay=0.25, max_delay=10)  # so that a step which kills its worker comes to an end
_MAX_WAIT = 24 * 3600.0


def recover(draft: Draft, step: Step, fault: Fault) -> None:
    if step.traits.background:
        if not _retry(draft, step, fault, _HOOK_RETRY):
            draft.emit(e.Settled(step=step.id, cause="exhausted", value=fault.message))
    elif fault == approvals.UNAPPROVED:
        approvals.ask(draft, step)
    elif fault.remedy == "deploy":
        draft.emit(e.GaveUp(step=step.id, error=fault.message))
    elif step.traits.calls_model:
        _recover_model(draft, step, fault)
    else:
        declared = draft.declaration(step)
        if not (step.idempotent and declared.idempotent):
            _ask_what_happened(draft, step, fault)
        elif _retry(draft, step, fault, declared.retry):
            pass
        elif step.traits.calls_tool and fault.type != "worker_lost":
            draft.emit(e.Settled(step=step.id, cause="exhausted", value=f"Error: {fault.message}"))
        else:
            _give_up(draft, step, f'Step "{step.name}"', fault)


def _recover_model(draft: Draft, step: Step, fault: Fault) -> None:
    agent = draft.agent(step.planned.agent)
    thread = draft.state.threads[step.planned.thread or e.MAIN]
    if step.traits.replies and fault.remedy == "trim" and window.shrink(draft, step, thread.tokens // 2):
        draft.emit(e.RetrySet(step=step.id, at=draft.now))
    elif fault.remedy == "bare" and thread.bare_until < len(thread.messages):
        draft.emit(e.RetrySet(step=step.id, at=draft.now, bare=True))
    elif _retry(draft, step, fault, agent.retry):
        pass
    elif agent.fallback and not step.fallback:
        draft.emit(e.RetrySet(step=step.id, at=draft.now, fallback=True))
    elif step.traits.summarises:  # the conversation is trimmed without one
        draft.emit(e.Settled(step=step.id, cause="exhausted", value=fault.message))
    else:
        _give_up(draft, step, f'The model call of agent "{agent.name}"', fault)


def _retry(draft: Draft, step: Step, fault: Fault, policy: Retry) -> bool:
    if fault.type == "worker_lost":
        if step.losses >= _LOSSES.attempts:
            return False
        wait = _LOSSES.wait(step.losses - 2) if step.losses > 2 else 0.0
    elif fault.remedy != "retry" or step.failures >= policy.attempts:
        return False
    elif fault.retry_after is not None:
        wait = min(fault.retry_after, _MAX_WAIT)
    else:  # sessions that failed together shouldn't come back together
        jitter = int(fingerprint(draft.state.trace_id, step.id, step.attempts)[:2], 16) / 255
        wait = policy.wait(step.failures) * (1 + jitter / 4)
    draft.emit(e.RetrySet(step=step.id, at=draft.later(wait)))
    return True


def _give_up(draft: Draft, step: Step, what: str, fault: Fault) -> None:
    draft.emit(e.GaveUp(step=step.id, error=f"{what} failed: {brief(fault.message, 1000).rstrip('.')}."))


def _ask_what_happened(draft: Draft, step: Step, fault: Fault) -> None:
    draft.ask(
        kind="unknown_outcome",
        cause="cut_off",
        step=step.id,
        tool=step.name,
        arguments=step.arguments,
        question=(
            f"{step.name} may or may not have taken effect ({brief(fault.message, 300).rstrip('.')}). "
            "Approve to run it again, reject to give it up, or answer with its result."
        ),
    )
