"""Limits on steps, tokens and cost, which pause a session until a person raises them."""

from collections.abc import Mapping
from typing import Any

from threadline.errors import Refused
from threadline.journal.entries import MAIN, LimitsRaised
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief
from threadline.logic.engine.draft import Draft

MODEL_CALLS = 50
GRAPH_STEPS = 1000


def allow(draft: Draft, steps: int, max_steps: Mapping[str | None, int], owner: str = MAIN) -> bool:
    """Whether another step may be planned, after `steps` of them. If not, an ask is open.

    max_steps: by the agent or graph that declares it, or None for the session's own. Each is raised by itself.
    owner: the step of the inner agent, graph or map that would plan it.
    """
    state, declared = draft.state, draft.program.limits
    if state.waits.causes["limit"]:
        return False
    lowest_first = sorted(max_steps.items(), key=lambda item: item[1])
    gauges: list[tuple[str, str | None, float | None, float | None]] = [
        # Release 1.0 has one limit on steps for them all.
        *(("steps", of if draft.format > 1 else None, steps, own) for of, own in lowest_first),
        ("tokens", None, state.usage.tokens, declared.tokens),
        ("cost", None, state.usage.cost, declared.cost),
    ]
    for name, of, used, own in gauges:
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
        place = (state.steps[owner].place or None) if owner and name == "steps" else None
        draft.inside(MAIN).ask(
            kind="question", cause="limit", question=question, arguments=details, place=place, origin=owner
        )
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
    if used is None:
        raise Refused("The cost so far is unknown, so it can't be limited. Approve to go on, or reject.")
    if not _is_limit(limits.get(name)) or limits[name] <= used:
        raise Refused(f'Ask {ask.id} needs a limit above the {used:.10g} used, such as {{"{name}": {used * 2:.10g}}}.')
    for other, limit in limits.items():
        if other not in ("steps", "tokens", "cost"):
            raise Refused(f'There is no limit called "{brief(other)}". Ask {ask.id} takes steps, tokens and cost.')
        if not _is_limit(limit):
            raise Refused(f"The limit on {other} must be a number above zero and below 1e18.")
    return LimitsRaised(limits={_key(name, details.get("of")): limit for name, limit in limits.items()})


def _is_limit(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e18
