"""What follows an attempt that ended with no result."""

from itertools import takewhile
from typing import Any

from threadline.journal import entries as e, tags
from threadline.journal.records import Fault
from threadline.journal.values import brief, fingerprint
from threadline.logic.engine import approvals, window
from threadline.logic.engine.draft import Draft, give_up
from threadline.logic.programs.options import Retry
from threadline.logic.state import State
from threadline.logic.step import Step

TOOL_FAILED = "Error: the tool failed."

_HOOK_RETRY = Retry(attempts=8)
_PROMPT_RETRY = Retry(attempts=6)
_LOSSES = Retry(attempts=20, delay=0.25, max_delay=10)  # so that a step which kills its worker comes to an end
_MAX_WAIT = 24 * 3600.0


def recover(draft: Draft, step: Step, fault: Fault) -> None:
    if step.traits.background:
        if not _retry(draft, step, fault, _HOOK_RETRY):
            draft.emit(e.Settled(step=step.id, cause="exhausted", value=fault.message))
    elif fault == approvals.UNAPPROVED:
        approvals.ask(draft, step)
    elif fault.remedy == "deploy":
        give_up(draft, step, fault.message)
    elif step.traits.hosts:
        _recover_host(draft, step, fault)
    elif step.paused:
        draft.emit(e.RetrySet(step=step.id, at=draft.now))
    elif step.raised and not step.planned.guards:
        _recover_raised(draft, step, fault)
    elif step.traits.prompts:
        _recover_prompt(draft, step, fault)
    elif step.traits.calls_model:
        _recover_model(draft, step, fault)
    elif step.traits.checks:  # the message stays held
        if not _retry(draft, step, fault, (agent := draft.agent(step.planned.agent)).retry):
            _give_up(draft, step, f'The {step.name} of agent "{agent.name}"', fault)
    else:
        declared = draft.declaration(step)
        if step.unsettled_call:
            ask_about_call(draft, step)
        elif not (step.idempotent and declared.idempotent):
            _ask_what_happened(draft, step, fault)
        elif _retry(draft, step, fault, declared.retry):
            pass
        elif step.traits.calls_tool and fault.type != "worker_lost":
            draft.emit(e.Settled(step=step.id, cause="exhausted", value=_told(draft, step, fault)))
        else:
            _give_up(draft, step, f'{"The undo of step" if step.traits.undoes else "Step"} "{step.name}"', fault)


def _told(draft: Draft, step: Step, fault: Fault) -> str:
    if fault.told is not None:
        return fault.told
    # An activity's or a workflow's exception is raised in another process, where `on_tool_error` can't see it.
    is_hidden = not (fault.cut_off or step.traits.inline) and draft.guards(
        "on_tool_error", step.planned.thread or e.MAIN
    )
    return TOOL_FAILED if is_hidden else f"Error: {fault.message}"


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


def _recover_host(draft: Draft, step: Step, fault: Fault) -> None:
    """Its own code may have effects, so only a loss is retried. If a call's exception ended it, that is dealt with."""
    if fault.type == "worker_lost" and _retry(draft, step, fault, _LOSSES):
        return
    held = [] if fault.cut_off else held_calls(draft.state)
    causes = [call for call in held if call.planned.inline and call.planned.inline.inside is None]
    if not causes:
        _give_up(draft, step, f'Step "{step.name}"', fault)
        return
    for call in causes:
        assert call.fault
        if call.traits.prompts:
            _recover_prompt(draft, call, call.fault)
        elif call.idempotent:
            _give_up(draft, call, f'Tool "{call.name}"', call.fault)
        else:
            _ask_what_happened(draft, call, call.fault)
    draft.emit(e.Settled(step=step.id, cause="failed", value=fault.message))


def held_calls(state: State) -> list[Step]:
    """The hosted calls that have raised into their framework, while it isn't known whether that has got past it."""
    return [step for step in state.outer.values() if step.traits.inline and step.fault and step.raised]


def take_up_inner(draft: Draft, tool: Step) -> None:
    """A tool that raised is about to run again. So do the calls inside it whose exceptions it didn't get past."""
    inner = [
        call for call in draft.state.hosted_calls() if call.planned.inline and call.planned.inline.inside == tool.id
    ]
    for call in takewhile(lambda call: not call.result, reversed(inner)):
        if call.fault and call.raised and (call.idempotent or call.raised["refusal"]):
            draft.emit(e.RetrySet(step=call.id, at=draft.now))
        elif call.fault:
            _ask_what_happened(draft, call, call.fault)


def _recover_raised(draft: Draft, step: Step, fault: Fault) -> None:
    """A tool's rules hold as they do for any tool. Beyond those, it is the framework's turn, and the fault stays."""
    if not step.traits.calls_tool or step.raised["refusal"] or step.name not in draft.hosted.rules:
        return
    if step.idempotent and (tool := draft.tool(step)).idempotent:
        _retry(draft, step, fault, tool.retry)
    else:
        _ask_what_happened(draft, step, fault)


def _recover_prompt(draft: Draft, step: Step, fault: Fault) -> None:
    if not _retry(draft, step, fault, _PROMPT_RETRY):
        _give_up(draft, step, f'The model call of "{step.planned.agent or draft.state.program}"', fault)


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
    fail(draft, step, f"{what} failed: {brief(fault.message, 1000).rstrip('.')}.")


def fail(draft: Draft, step: Step, error: str) -> None:
    """A step has no attempt left. Its graph goes to its `on_error`, or it waits for `resume`."""
    is_graph_step = step.traits.returns_update and not step.traits.undoes
    if is_graph_step and (draft.state.frame(step.frame).aborted or draft.step_of(step).on_error):
        draft.emit(e.Settled(step=step.id, cause="failed", value=error))
    else:
        give_up(draft, step, error)


def _ask_what_happened(draft: Draft, step: Step, fault: Fault) -> None:
    shown = step.arguments
    if step.planned.map and isinstance(items := draft.state.maps[step.planned.map].items, list):
        shown = {"item": tags.untagged(items[step.planned.index or 0])}
    _ask(draft, step, step.name, shown, fault.message)


def ask_about_call(draft: Draft, step: Step) -> None:
    """Whatever is decided, the step then runs again, unless it is given up."""
    call = step.unsettled_call
    assert call
    why = call.error or (step.fault.message if step.fault else "Its attempt was cut off")
    _ask(draft, step, call.name, call.arguments, why, call.id)


def _ask(
    draft: Draft, step: Step, name: str, arguments: dict[str, Any] | None, why: str, call: str | None = None
) -> None:
    """Running something again takes the approvers that running it did."""
    own = draft.tool(step).approvers if step.traits.calls_tool and step.approved else None
    rest = f" Unless it is given up, the rest of {step.name} runs again too." if call and not step.idempotent else ""
    draft.ask(
        kind="unknown_outcome",
        cause="cut_off",
        step=step.id,
        call=call,
        tool=name,
        arguments=arguments,
        approvers=own or draft.state.approvers_for(step),
        question=(
            f"{name} may or may not have taken effect ({brief(why, 300).rstrip('.')}). "
            f"Approve to run it again, reject to give it up, or answer with its result.{rest}"
        ),
    )
