"""A tool's approval rule. It is applied when a call is planned, and again by the worker that is to run it."""

from typing import Any

from threadline.journal.records import Fault
from threadline.journal.values import brief
from threadline.logic.engine import votes
from threadline.logic.engine.draft import Code, Draft, user_code
from threadline.logic.programs.arguments import fix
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
    return bool(tool.approval) and is_needed(tool, code.arguments(step))


def ask(draft: Draft, step: Step) -> None:
    tool = draft.tool(step)
    with user_code(f'Checking the arguments of "{tool.name}" failed'):
        fixed = Fixed(step.arguments or {}, step.exact) if step.approved else fix(tool, step.arguments or {})
    draft.ask(
        kind="approval",
        cause="rule",
        step=step.id,
        tool=tool.name,
        arguments=fixed.shown,
        exact=fixed.exact,
        question=f"Run {tool.name} with {brief(fixed.shown, 200)}?",
        within=tool.deadline,
        default=tool.default,
        approvers=tool.approvers,
    )
