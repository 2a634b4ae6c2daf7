"""A call's arguments, whichever kind of parameters its tool has."""

from typing import Any

from threadline.logic.programs.signature import Fixed, Signature
from threadline.logic.programs.tool import Tool


def parse(tool: Tool, call: Fixed) -> dict[str, Any]:
    """The values to call the function with. Raises ValueError."""
    if isinstance(tool.parameters, Signature):
        return tool.parameters.parse(call.shown, call.exact)
    return tool.parameters.parse(call.shown)


def fix(tool: Tool, given: dict[str, Any], earlier: Fixed | None = None, tagged: object = None) -> Fixed:
    """The arguments for an ask, or an approver's changes to `earlier`. Raises ValueError."""
    if isinstance(tool.parameters, Signature):
        return tool.parameters.fix(given, earlier, tagged if isinstance(tagged, dict) else None)
    return Fixed(tool.parameters.complete(given))
