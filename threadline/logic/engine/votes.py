"""Who may decide an ask, and when enough people have."""

from typing import Any

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.records import AskDecision, OpenAsk
from threadline.journal.values import brief, same
from threadline.logic.engine.draft import Draft
from threadline.logic.frames import Frame
from threadline.logic.programs.tool import Tool
from threadline.logic.waits import Wait
from threadline.logic.words import folded


def person(by: str | None) -> str:
    """Alike for "Dana" and " dana", so that a slip of the hand makes nobody two approvers."""
    return " ".join("".join(char for char in folded(by or "") if char.isprintable() or char.isspace()).split())


def is_outdated(frame: Frame, wait: Wait) -> bool:
    """Whether an open ask shows other values than the fields that it covers now have."""
    if not (wait.ask and wait.question and wait.question.covers) or wait.answer:
        return False
    return not same(wait.ask.arguments, frame.covered(wait))


def satisfy(decisions: list[AskDecision], tool: Tool) -> bool:
    """Whether approvals that were given at another ask, or under another deploy's rule, meet the tool's today."""
    if (approvers := tool.approvers) is None:
        return True
    if any(made.expired for made in decisions):
        return tool.default == "approve" and tool.deadline is not None

    def has_role(made: AskDecision) -> bool:
        return not {*approvers.roles, *(approvers.escalate_to if made.escalated else ())}.isdisjoint(made.roles)

    return len({person(made.by) for made in decisions if not approvers.roles or has_role(made)}) >= approvers.count


def count(draft: Draft, ask: OpenAsk, decision: e.Decided, is_named: bool, is_no: bool) -> bool:
    """Whether the decision settles the ask. If not, it is recorded as one approval of several. Raises Refused.

    is_named: its sender said who decided. Temporal's identity for a sender differs with each process.
    is_no: it is the answer `false` to a question that takes yes or no.
    """
    if decision.verdict == "reject" or is_no:
        return True
    if ask.roles and not set(ask.roles).intersection(decision.roles):
        raise Refused(
            f"Ask {ask.id} needs an approver with the role {' or '.join(ask.roles)}, and "
            f"{brief(decision.by or 'the sender')} gave {brief(', '.join(decision.roles)) or 'none'}. "
            "Give it with --role, or `roles`."
        )
    if ask.count == 1:
        return True
    if not (is_named and person(decision.by)):
        raise Refused(f"Ask {ask.id} needs {ask.count} different approvers, so say who decides, with `by`.")
    if decision.arguments is not None:
        question = f"Run {ask.tool} with {brief(decision.arguments, 200)}? {brief(decision.by)} changed the arguments."
        changes = {"cause": "amended", "question": question, "arguments": decision.arguments, "default": "reject"}
        ask = _ask_anew(draft, ask, decision, "The arguments were changed.", changes)
    elif any(
        earlier.verdict != decision.verdict or not same(earlier.value, decision.value) for earlier in ask.approvals
    ):
        ask = _ask_anew(draft, ask, decision, "Another answer was given.", {})
    elif any(person(earlier.by) == person(decision.by) for earlier in ask.approvals):
        raise Refused(
            f"{brief(decision.by)} has approved ask {ask.id} already. It needs {ask.count} different approvers, "
            f"and has {len(ask.approvals)}."
        )
    if len(ask.approvals) + 1 == ask.count:
        return True
    vote = decision.model_dump(include=e.Voted.model_fields.keys() - {"type", "ask", "value"})
    draft.emit(e.Voted(ask=ask.id, value=decision.value, **vote))
    return False


def _ask_anew(draft: Draft, ask: OpenAsk, decision: e.Decided, why: str, changes: dict[str, Any]) -> OpenAsk:
    """Under a new id, so that no approval of what was shown before can count for this."""
    draft.emit(e.Decided(ask=ask.id, verdict="withdraw", reason=why, **decision.sender))
    details = {name: value for name, value in ask if name not in ("id", "asked_at", "approvals")}
    return draft.ask(exact=decision.exact if changes else None, **details | changes)
