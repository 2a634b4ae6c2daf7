"""Decisions on asks, by people and by deadlines."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief, dumps
from threadline.logic.engine import cancel, fitting, limits, writes
from threadline.logic.engine.draft import Draft, Stop, refusing
from threadline.logic.engine.facts import DecisionPayload
from threadline.logic.engine.old_writes import Stranded
from threadline.logic.engine.watch import watched
from threadline.logic.programs.arguments import fix
from threadline.logic.programs.shape import Misfit
from threadline.logic.programs.signature import Fixed
from threadline.logic.state import State

_SENDER_SKEW = timedelta(seconds=1)  # how slow a sender's clock may be, where a decision has no seal


def find(state: State, id: str) -> OpenAsk:
    if id in state.asks:
        return state.asks[id]
    settled = any(id == f"a{number + 1}" for number in range(state.ask_count))
    problem = (
        f'Ask {id} of session "{state.session}" is settled already.'
        if settled
        else (f'Session "{state.session}" has no ask {brief(id, 40)}.')
    )
    raise Refused(f"{problem} Open asks: {', '.join(state.asks) or 'none'}.")


def decide(draft: Draft, decision: e.Decided, payload: DecisionPayload) -> None:
    """Check a person's decision and act on it. Raises Refused, having written at most the deadline's decision."""
    ask = find(draft.state, decision.ask)
    assert decision.sent_at is not None
    if payload.seal:
        check_seal(ask, payload.seal)
    elif decision.sent_at < ask.asked_at or (payload.at and payload.at < ask.asked_at - _SENDER_SKEW):
        raise Refused(f"The decision is older than ask {ask.id}, so it can't be about it. Look again, then decide.")
    if ask.deadline and decision.sent_at > ask.deadline:
        _expire(draft, ask)
        raise Refused(f"The deadline of ask {ask.id} had passed.")
    _act(draft, ask, _checked(draft, ask, decision, getattr(payload, "exact", None)))


def check_seal(ask: OpenAsk, seal: str) -> None:
    if seal != ask.seal:
        raise Refused(f"The decision is for another ask than the {ask.id} that is open now. Look again, then decide.")


def keep_time(draft: Draft) -> None:
    for ask in list(draft.state.asks.values()):
        if ask.id not in draft.state.asks:
            continue
        if ask.deadline and ask.deadline <= draft.now:
            _expire(draft, ask)
        elif ask.remind_at and ask.remind_at <= draft.now and ask.id not in draft.state.reminded:
            draft.plan("notify", "deadline_near", arguments=ask.model_dump(mode="json"))


def _expire(draft: Draft, ask: OpenAsk) -> None:
    decision = e.Decided(
        ask=ask.id,
        verdict=ask.default,
        value=ask.default_value,
        by="deadline",
        reason="Nobody decided before the deadline.",
        sent_at=ask.deadline,
        expired=True,
    )
    _act(draft, ask, decision)


def _checked(draft: Draft, ask: OpenAsk, decision: e.Decided, exact: Any) -> e.Decided:
    step = draft.state.steps.get(ask.step or "")
    if decision.arguments is not None:
        if step is None or ask.cause == "breakpoint" or step.planned.call_id is None:
            raise Refused(f"Ask {ask.id} is not about a tool call, so it has no arguments to change.")
        with refusing(f"The arguments don't fit {step.name}"):
            earlier = Fixed(ask.arguments or {}, step.exact)
            fixed = fix(draft.tool(step), decision.arguments, earlier, exact)
        changed = {"arguments": None} if fixed == earlier else {"arguments": fixed.shown, "exact": fixed.exact}
        return decision.model_copy(update=changed)
    if decision.verdict == "answer" and (ask.kind == "approval" or ask.cause == "breakpoint"):
        raise Refused(f"Ask {ask.id} takes approve or reject, not an answer.")
    decision = _as_answer(draft, ask, decision)
    if decision.verdict == "approve" and ask.into:
        raise Refused(f"Ask {ask.id} needs an answer: threadline answer {draft.state.session} {ask.id} --value JSON")
    if decision.verdict != "answer":
        return decision
    if ask.cause == "limit":
        limits.answered(ask, decision.value)
    elif ask.into:
        decision = decision.model_copy(update={"value": _simplest_answer(draft, ask, decision.value, exact)})
        _check_answer(draft, ask, decision.value)
    elif step and step.traits.returns_update and decision.value is not None:
        with refusing(f"The answer must be the update that {step.name} would have returned"):
            if not isinstance(decision.value, dict):
                raise Misfit("a JSON object, or null")
            shape, values = draft.graph.shape, draft.state.values
            update = shape.simplest(values, shape.named(decision.value), exact)
            shape.check_update(values, update)
        return decision.model_copy(update={"value": update})
    return decision


def _as_answer(draft: Draft, ask: OpenAsk, decision: e.Decided) -> e.Decided:
    """For a question whose field is a bool, a person's approve and reject are its two answers."""
    if draft.state.answer_type(ask) in ("bool", "bool | None") and decision.verdict in ("approve", "reject"):
        return decision.model_copy(update={"verdict": "answer", "value": decision.verdict == "approve"})
    return decision


def _simplest_answer(draft: Draft, ask: OpenAsk, value: Any, exact: Any) -> Any:
    try:
        shape, into = draft.graph.shape, ask.into or ""
    except Stop:  # it is checked once a worker has the graph
        return value if exact is None else exact
    with refusing(f'The answer to ask {ask.id} can\'t go in "{into}"'):
        return shape.simplest(draft.state.values, {into: value}, None if exact is None else {into: exact})[into]


def _check_answer(draft: Draft, ask: OpenAsk, value: Any) -> None:
    """Only a wrong value is refused. If the code is at fault the answer is kept, and the session fails."""
    with suppress(Stop):
        fitting.fit(draft)
        try:
            with watched(f"The answer to ask {ask.id} can't be written"):
                writes.answer_changes(draft, ask, value)
        except Exception as error:
            if isinstance(cause := error.cause if isinstance(error, Stranded) else error, Misfit):
                raise Refused(f'The answer to ask {ask.id} can\'t go in "{ask.into}": {cause}.') from None


def _act(draft: Draft, ask: OpenAsk, decision: e.Decided) -> None:
    step = draft.state.steps.get(ask.step or "")
    draft.emit(decision)
    about_step = step is not None and ask.cause != "breakpoint"
    if decision.verdict == "reject" and not about_step:
        cancel.cancel(draft, e.Cancelled(by=decision.by, sent_at=decision.sent_at, reason=decision.reason))
    elif ask.cause == "limit":
        draft.emit(limits.approved(ask) if decision.verdict == "approve" else limits.answered(ask, decision.value))
    elif step is None or not about_step or decision.verdict == "approve":
        return
    elif decision.verdict == "answer":
        draft.emit(e.Settled(step=step.id, cause="answered", value=decision.value))
    elif step.traits.returns_update:
        draft.emit(e.GaveUp(step=step.id, error=f'Step "{step.name}" was cut off, and running it again was rejected.'))
    else:
        draft.emit(e.Settled(step=step.id, cause="rejected", value=_rejection(ask, decision, step.began)))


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
