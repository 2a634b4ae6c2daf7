"""A tool's approval rule. It is applied when a call is planned, and again by the worker that is to run it."""

from typing import Any

from threadline.journal.records import Fault
from threadline.journal.values import brief
from threadline.logic.engine.draft import Code, Draft, user_code
from threadline.logic.programs.arguments import fix
from threadline.logic.programs.tool import Tool
from threadline.logic.step import Step

UNAPPROVED = Fault(
    type="needs_approval",
    message="It didn't run, since the worker that was to run it has a rule that asks for approval.",
    remedy="deploy",
)


def is_needed(tool: Tool, arguments: dict[str, Any]) -> bool:
    with user_code(f'The approval rule of "{tool.name}" failed'):
        return bool(tool.approval(arguments) if callable(tool.approval) else tool.approval)


def is_missing(code: Code, step: Step) -> bool:
    """Whether a call that another worker's code let through needs approval under this one's."""
    if step.approved or not step.traits.calls_tool or step.planned.guards:
        return False
    tool = code.tool(step)
    return bool(tool.approval) and is_needed(tool, code.arguments(step))


def ask(draft: Draft, step: Step) -> None:
    tool = draft.tool(step)
    with user_code(f'Checking the arguments of "{tool.name}" failed'):
        fixed = fix(tool, step.arguments or {})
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
    )
