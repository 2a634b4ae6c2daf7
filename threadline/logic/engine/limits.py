"""Limits on steps, tokens and cost, which pause a session until a person raises them."""

from typing import Any

from threadline.errors import Refused
from threadline.journal.entries import MAIN, LimitsRaised
from threadline.journal.records import OpenAsk
from threadline.logic.engine.draft import Draft

MODEL_CALLS = 50
GRAPH_STEPS = 1000


def allow(draft: Draft, steps: int, max_steps: int, inner: str | None = None) -> bool:
    """Whether another step may be planned, after `steps` of them. If not, an ask is open.

    inner: the agent or graph whose steps they are, unless that is the session's own. Its limit is raised by itself.
    """
    state, declared = draft.state, draft.program.limits
    if state.waits.causes["limit"]:
        return False
    gauges: dict[str, tuple[float | None, float | None]] = {
        "steps": (steps, max_steps),
        "tokens": (state.usage.tokens, declared.tokens),
        "cost": (state.usage.cost, declared.cost),
    }
    for name, (used, own) in gauges.items():
        # Release 1.0 has one limit on steps for them all.
        of = inner if name == "steps" and draft.format > 1 else None
        raised = state.limits.get(_key(name, of), own)
        if own is None or raised is None or (used is not None and used < max(own, raised)):
            continue
        limit = max(own, raised)
        question = (
            f"Stopped at the limit on {_key(name, of)}: {used:.10g} used of {limit:.10g}. Approve to allow {own:.10g} "
            f'more, answer {{"{name}": N}} to set a new limit, or reject to cancel.'
            if used is not None
            else "There is a limit on cost, but the price of a call is unknown. "
            "Approve to go on without that limit, or reject to cancel."
        )
        details = {"limit": name, "used": used, "allowed": limit, "more": own} | ({"of": of} if of else {})
        place = state.steps[draft.frame.owner].place if draft.frame.owner and name == "steps" else None
        draft.inside(MAIN).ask(kind="question", cause="limit", question=question, arguments=details, place=place)
        return False
    return True


def _key(name: str, of: str | None) -> str:
    return f"{name} of {of}" if of and name == "steps" else name


def approved(ask: OpenAsk) -> LimitsRaised:
    details = ask.arguments or {}
    key, used = _key(details["limit"], details.get("of")), details["used"]
    return LimitsRaised(limits={key: None if used is None else used + details["more"]})


def answered(ask: OpenAsk, value: Any) -> LimitsRaised:
    details = ask.arguments or {}
    name, used = details["limit"], details["used"]
    limits = value if isinstance(value, dict) else {name: value}
    numbers = all(type(limit) in (int, float) and 0 < limit < 1e18 for limit in limits.values())
    if used is None:
        raise Refused("The cost so far is unknown, so it can't be limited. Approve to go on, or reject.")
    if not numbers or not limits.keys() <= {"steps", "tokens", "cost"} or limits.get(name, 0) <= used:
        raise Refused(f'Ask {ask.id} needs a limit above the {used:.10g} used, such as {{"{name}": {used * 2:.10g}}}.')
    return LimitsRaised(limits={_key(name, details.get("of")): limit for name, limit in limits.items()})
