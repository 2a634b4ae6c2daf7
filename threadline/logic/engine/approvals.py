"""A tool's approval rule. It is applied when a call is planned, and again by the worker that is to run it."""

from typing import Any

from threadline.journal.entries import Finished, InlineCall
from threadline.journal.records import Fault
from threadline.journal.values import brief
from threadline.logic.engine import votes
from threadline.logic.engine.draft import Code, Draft, user_code
from threadline.logic.programs.arguments import fix
from threadline.logic.programs.hosted import FoundParameters
from threadline.logic.programs.signature import Fixed
from threadline.logic.programs.tool import Tool
from threadline.logic.step import Step

UNAPPROVED = Fault(
    type="needs_approval",
    message="It didn't run, since the worker that was to run it has a rule that asks for approval.",
    remedy="deploy",
)


def is_needed(tool: Tool, arguments: dict[str, Any]) -> bool:
    with user_code(f'The approval rule of "{tool.name}" failed'):
        return bool(rule(arguments) if callable(rule := tool.approval_rule) else rule)


def is_missing(code: Code, step: Step) -> bool:
    """Whether a call that another worker's code let through needs approval under this one's."""
    if not step.traits.calls_tool or step.planned.guards:
        return False
    tool = code.tool(step)
    if step.approved and votes.satisfy(step.decisions, tool):
        return False
    if step.traits.inline:
        return is_needed_inline(code, step)
    return bool(tool.approval) and is_needed(tool, code.arguments(step))


def is_needed_inline(code: Code, step: Step) -> bool:
    """The framework is the judge of a call's arguments, so those that a rule can't be given go to a person."""
    tool, call = code.tool(step), step.planned.inline
    assert call
    if call.needs_approval or call.instead_of or not callable(tool.approval_rule):
        return bool(call.needs_approval or call.instead_of or tool.approval)
    with user_code(f'Checking the arguments of "{tool.name}" failed'):
        try:
            parsed = tool.parameters.parse(step.arguments or {})
        except ValueError:
            return True
    return is_needed(tool, parsed)


def ask(draft: Draft, step: Step) -> None:
    tool = draft.tool(step)
    with user_code(f'Checking the arguments of "{tool.name}" failed'):
        if step.approved:
            fixed = Fixed(step.arguments or {}, step.exact)
        elif isinstance(tool.parameters, FoundParameters):
            fixed = Fixed(tool.parameters.with_defaults(step.arguments or {}))
        else:
            fixed = fix(tool, step.arguments or {})
    call = step.planned.inline
    hint = f" {brief(call.hint, 500)}" if call and call.hint else ""
    around, doubt = (_around(draft, call), _doubt(draft, step)) if call else ("", "")
    draft.ask(
        kind="approval",
        cause="rule",
        step=step.id,
        tool=tool.name,
        arguments=fixed.shown,
        exact=fixed.exact,
        question=f"Run {tool.name} with {brief(fixed.shown, 200)}?{hint}{around}{doubt}",
        within=tool.deadline,
        default="reject" if doubt else tool.default,
        approvers=tool.approvers,
    )


def _around(draft: Draft, call: InlineCall) -> str:
    outer = draft.state.steps.get(call.inside or "")
    return (
        f" It is called inside {outer.name}, whose own code then runs again." if outer and not outer.idempotent else ""
    )


def _doubt(draft: Draft, step: Step) -> str:
    instead_of = step.planned.inline and step.planned.inline.instead_of
    if not (earlier := next((call for call in draft.state.hosted_calls() if call.id == instead_of), None)):
        return ""
    ran = earlier.began or isinstance(earlier.result, Finished)
    return (
        f" Before a pause or a kill, the same code called it with {brief(earlier.planned.arguments, 200)}, which "
        f"{'has begun or run' if ran else 'has not run'}. Its arguments should be the same each time that code runs."
    )
