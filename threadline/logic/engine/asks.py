"""Decisions on waits: by people, by events and by time."""

from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief, dumps
from threadline.logic.engine import cancel, faults, fitting, limits, votes, writes
from threadline.logic.engine.draft import Draft, Stop, give_up, refusing
from threadline.logic.engine.facts import DecisionPayload
from threadline.logic.engine.old_writes import Stranded
from threadline.logic.engine.watch import watched
from threadline.logic.programs import items
from threadline.logic.programs.arguments import fix
from threadline.logic.programs.shape import Misfit
from threadline.logic.programs.signature import Fixed
from threadline.logic.state import State
from threadline.logic.step import Step

_SENDER_SKEW = timedelta(seconds=1)  # how slow a sender's clock may be, where a decision has no seal


def listed(state: State) -> str:
    """The open asks' ids, for a message."""
    more = f" and {len(state.asks) - 20:,} more" if len(state.asks) > 20 else ""
    return ", ".join(islice(state.asks, 20)) + more


def find(state: State, id: str) -> OpenAsk:
    if id in state.asks:
        return state.asks[id]
    settled = any(id == f"a{number + 1}" for number in range(state.ask_count))
    problem = (
        f'Ask {id} of session "{state.session}" is settled already.'
        if settled
        else (f'Session "{state.session}" has no ask {brief(id, 40)}.')
    )
    raise Refused(f"{problem} Open asks: {listed(state) or 'none'}.")


def decide(draft: Draft, decision: e.Decided, payload: DecisionPayload) -> None:
    """Check a person's decision and act on it. Raises Refused, having written at most the deadline's decision."""
    ask = find(draft.state, decision.ask)
    assert decision.sent_at is not None
    if payload.seal:
        check_seal(ask, payload.seal)
    elif decision.sent_at < ask.asked_at or (payload.at and payload.at < ask.asked_at - _SENDER_SKEW):
        raise Refused(f"The decision is older than ask {ask.id}, so it can't be about it. Look again, then decide.")
    if expire_before(draft, ask, decision.sent_at):
        raise Refused(f"The deadline of ask {ask.id} had passed.")
    wait = draft.state.waits.open[ask.id]
    draft = draft.inside(wait.frame)
    if not ask.place:
        draft.unfitted.add(e.MAIN)
    ask = _escalated(draft, ask, decision.sent_at)
    decision = _checked(draft, ask, decision, getattr(payload, "exact", None))
    if votes.is_outdated(draft.frame, wait):
        raise Refused(f"What ask {ask.id} covers has changed since it was asked. It is asked anew as the run goes on.")
    is_no = decision.value is False and _takes_bool(draft, ask)
    if votes.count(draft, ask, decision, payload.by is not None, is_no):
        act(draft, ask, decision)


def check_seal(ask: OpenAsk, seal: str) -> None:
    if seal != ask.seal:
        raise Refused(f"The decision is for another ask than the {ask.id} that is open now. Look again, then decide.")


def keep_time(draft: Draft) -> None:
    waits = draft.state.waits
    for id in waits.due(draft.now):
        if (wait := waits.open.get(id)) is None or draft.state.is_answered(id):
            continue
        ask = waits.ask(id)
        if ask.deadline and ask.deadline <= draft.now:
            _expire(draft, ask)
            continue
        ask = _escalated(draft.inside(wait.frame), ask, draft.now)
        if ask.remind_at and ask.remind_at <= draft.now and not wait.reminded:
            draft.inside(wait.frame).tell("deadline_near", ask)


def _escalated(draft: Draft, ask: OpenAsk, at: datetime) -> OpenAsk:
    if ask.escalate_at and ask.escalate_at <= at and not ask.escalated:
        draft.emit(e.Escalated(ask=ask.id))
        ask = draft.state.asks[ask.id]
        if draft.hooked(ask):
            draft.tell("escalated", ask)
    return ask


def expire_before(draft: Draft, ask: OpenAsk, sent_at: datetime | None) -> bool:
    """Whether something that was sent then came too late. If so, the deadline has now decided."""
    if is_late := bool(ask.deadline and sent_at and sent_at > ask.deadline):
        _expire(draft, ask)
    return is_late


def _expire(draft: Draft, ask: OpenAsk) -> None:
    missed = f'The event "{ask.event}" didn\'t come' if ask.event else "Nobody decided"
    decision = e.Decided(
        ask=ask.id,
        verdict=ask.default,
        value=ask.default_value,
        by="deadline",
        reason=None if ask.kind == "sleep" else f"{missed} before the deadline.",
        sent_at=ask.deadline,
        expired=True,
    )
    act(draft, ask, decision)


def _checked(draft: Draft, ask: OpenAsk, decision: e.Decided, exact: Any) -> e.Decided:
    step = draft.state.steps.get(ask.step or "")
    if decision.arguments is not None:
        if step is None or ask.cause == "breakpoint" or step.planned.call_id is None or step.question or ask.call:
            raise Refused(f"Ask {ask.id} is not about a tool call, so it has no arguments to change.")
        if step.is_fixed:
            raise Refused(f"The program lets the call of ask {ask.id} be approved or rejected, and not changed.")
        with refusing(f"The arguments don't fit {step.name}"):
            earlier = Fixed(ask.arguments or {}, step.exact)
            fixed = fix(draft.tool(step), decision.arguments, earlier, exact)
        changed = {"arguments": None} if fixed == earlier else {"arguments": fixed.shown, "exact": fixed.exact}
        return decision.model_copy(update=changed)
    if decision.verdict == "answer" and (ask.kind == "approval" or ask.cause == "breakpoint"):
        raise Refused(f"Ask {ask.id} takes approve or reject, not an answer.")
    decision = _as_meant(draft, ask, step, decision)
    if decision.verdict == "approve" and (ask.into or (step and step.question)):
        raise Refused(f"Ask {ask.id} needs an answer: threadline answer {draft.state.session} {ask.id} --value JSON")
    if decision.verdict != "answer":
        return decision
    if ask.cause == "limit":
        limits.answered(ask, decision.value)
        return decision
    return decision.model_copy(update={"value": checked_answer(draft, ask, decision.value, exact)})


def _as_meant(draft: Draft, ask: OpenAsk, step: Step | None, decision: e.Decided) -> e.Decided:
    """For a bool, approve and reject are the two answers. For an approval with no field, it is the other way round."""
    question = draft.state.waits.open[ask.id].question
    if decision.verdict == "answer" and question and not ask.into and (question.approvers or question.covers):
        if not isinstance(decision.value, bool):
            raise Refused(f"Ask {ask.id} takes approve or reject, not an answer.")
        return decision.model_copy(update={"verdict": "approve" if decision.value else "reject", "value": None})
    stays = decision.verdict == "reject" and step is not None and (step.traits.calls_tool or step.traits.pauses)
    if decision.verdict in ("approve", "reject") and _takes_bool(draft, ask) and not stays:
        return decision.model_copy(update={"verdict": "answer", "value": decision.verdict == "approve"})
    return decision


def _takes_bool(draft: Draft, ask: OpenAsk) -> bool:
    step = draft.state.steps.get(ask.step or "")
    if step is None or not step.question:
        return draft.state.answer_type(ask) in ("bool", "bool | None")
    with suppress(Stop):
        return not step.planned.map or items.takes_bool(draft.around(step).graph.shape, draft.step_of(step).into)
    return False


def checked_answer(draft: Draft, ask: OpenAsk, value: Any, exact: Any) -> Any:
    """An answer or an event, as it is to be recorded. Raises Refused."""
    step = draft.state.steps.get(ask.step or "")
    draft = draft.around(step) if step else draft.inside(draft.state.waits.open[ask.id].frame)
    what = f'The event "{ask.event}"' if ask.event else f"The answer to ask {ask.id}"
    if ask.into:
        value = _simplest_answer(draft, what, ask.into, value, exact)
        _check_answer(draft, what, ask, value)
    elif ask.call:
        pass  # only the step, when it runs again, knows what the call returns
    elif step and step.traits.takes_item:
        with refusing(f"{what} can't be the result of {step.place}"):
            items.check_answer(draft.graph.shape, draft.step_of(step).into, value)
    elif step and step.traits.returns_update and value is not None:
        with refusing(f"The answer must be the update that {step.name} would have returned"):
            if not isinstance(value, dict):
                raise Misfit("a JSON object, or null")
            shape, values = draft.graph.shape, draft.frame.values
            value = shape.simplest(values, shape.named(value), exact)
            shape.check_update(values, value)
    return value


def _simplest_answer(draft: Draft, what: str, into: str, value: Any, exact: Any) -> Any:
    try:
        shape = draft.graph.shape
    except Stop:  # it is checked once a worker has the graph
        return value if exact is None else exact
    with refusing(f'{what} can\'t go in "{into}"'):
        return shape.simplest(draft.frame.values, {into: value}, None if exact is None else {into: exact})[into]


def _check_answer(draft: Draft, what: str, ask: OpenAsk, value: Any) -> None:
    """Only a wrong value is refused. If the code is at fault the answer is kept, and the session fails."""
    with suppress(Stop):
        fitting.fit(draft)
        try:
            with watched(f"The answer to ask {ask.id} can't be written"):
                writes.answer_changes(draft, ask, value)
        except Exception as error:
            if isinstance(cause := error.cause if isinstance(error, Stranded) else error, Misfit):
                raise Refused(f'{what} can\'t go in "{ask.into}": {cause}.') from None


def act(draft: Draft, ask: OpenAsk, decision: e.Decided) -> None:
    """Record a decision that has been checked, and what follows from it at once."""
    state = draft.state
    step, frame = state.steps.get(ask.step or ""), state.waits.open[ask.id].frame
    draft.emit(decision)
    if step and ask.cause != "breakpoint" and not (step.traits.pauses and decision.verdict == "reject"):
        _settle(draft, ask, step, decision)
    elif decision.verdict == "reject":
        cancelled = e.Cancelled(reason=decision.reason, **decision.sender)
        cancel.cancel(draft, cancelled, cancel.scope_of(state, frame))
    elif ask.cause == "limit":
        draft.emit(limits.approved(ask) if decision.verdict == "approve" else limits.answered(ask, decision.value))


def _settle(draft: Draft, ask: OpenAsk, step: Step, decision: e.Decided) -> None:
    if ask.call and decision.verdict != "reject":
        return
    if decision.verdict == "answer":
        draft.emit(e.Settled(step=step.id, cause="answered", value=decision.value))
    elif decision.verdict == "approve" and step.question:  # a sleep has ended
        draft.emit(e.Settled(step=step.id, cause="answered", value=None if step.planned.map else _slept(ask)))
    elif decision.verdict == "approve":
        return
    elif step.question:
        said = " ".join(filter(None, [None if decision.expired else "A person rejected it.", decision.reason]))
        if step.planned.map:
            give_up(draft, step, f'Step "{step.name}" got no answer. {said}')
        else:
            draft.emit(e.Settled(step=step.id, cause="rejected", value=said))
    elif step.traits.calls_tool or step.planned.call_id is not None:
        draft.emit(e.Settled(step=step.id, cause="rejected", value=_rejection(ask, decision, step.began)))
    else:
        error = f'Step "{step.name}" was cut off, and running it again was rejected.'
        try:
            faults.fail(draft, step, error)
        except Stop:  # today's code lacks it, so there is no `on_error` to go to
            give_up(draft, step, error)


def _slept(ask: OpenAsk) -> str:
    assert ask.deadline
    return f"It waited until {ask.deadline.isoformat(timespec='seconds')}."


def _rejection(ask: OpenAsk, decision: e.Decided, attempted: bool) -> str:
    lines = [
        "This call was cut off and may or may not have taken effect. A person rejected running it again."
        if attempted
        else "This call was rejected and did not run."
    ]
    if decision.reason:
        lines.append(f"Reason: {decision.reason}")
    lines += [f"{d.tool} with {dumps(d.arguments)} now returns: {brief(d.after, 2000)}" for d in ask.differences]
    return " ".join(lines)
