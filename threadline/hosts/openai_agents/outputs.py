"""A tool's return value in the journal. The SDK gives the model `str(value)`, so that is what has to come back."""

import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

from agents import FunctionTool, ItemHelpers
from openai.types.responses import ResponseFunctionToolCall
from pydantic import TypeAdapter

from threadline.hosts.openai_agents.items import output_text
from threadline.journal.values import as_text, plain, revive
from threadline.logic.programs.adapter import ToolResult
from threadline.logic.typed import hints


def recorded(tool: FunctionTool, call: ResponseFunctionToolCall, output: Any, is_error: bool) -> ToolResult:
    if type(output) is str:
        return ToolResult({"sent": plain(output), "error": is_error}, plain(output), is_error)
    saved = {"sent": plain(str(output)), "error": is_error}
    with suppress(Exception):  # the SDK refuses it next, and the tool has run all the same
        saved["sent"] = _sent(tool, call, output)
    with suppress(Exception):
        saved["value"] = plain(output)
    if hints.is_record(kind := type(output)):
        saved["class"] = f"{kind.__module__}:{kind.__qualname__}"
    shown = output_text(saved["sent"]) if isinstance(saved["sent"], list) else saved.get("value", saved["sent"])
    return ToolResult(saved, shown, is_error)


def restored(tool: FunctionTool, call: ResponseFunctionToolCall, saved: dict[str, Any]) -> Any:
    """The value itself, for hooks and guardrails, if it can be made again. Otherwise what the model got for it."""
    if "value" in saved:
        for hint in _possible_types(tool, saved):
            with suppress(Exception):
                value = TypeAdapter(hint).validate_python(revive(saved["value"]), by_name=True)
                if _sent(tool, call, value) == saved["sent"]:
                    return value
    return _as_output(saved["sent"])


def answered(tool: FunctionTool, told: Any) -> Any:
    """A result that a person gave, as the tool's own type if it fits. Otherwise what the model gets for it."""
    if not (isinstance(told, str) and str in _possible_types(tool, {})):
        for hint in _possible_types(tool, {}):
            with suppress(Exception):
                if hint is not Any:
                    return TypeAdapter(hint).validate_json(as_text(told), by_name=True)
    return as_text(told)


def with_note(sent: Any, note: str) -> Any:
    """What the model gets, after the words which say that an approver changed the arguments."""
    return [{"type": "input_text", "text": note}, *sent] if isinstance(sent, list) else note + as_text(sent)


def _sent(tool: FunctionTool, call: ResponseFunctionToolCall, output: Any) -> Any:
    item = ItemHelpers.tool_call_output_item(
        call, output, output_json_schema=tool.output_json_schema, output_type_adapter=tool._output_type_adapter
    )
    return plain(item["output"])


def _as_output(sent: Any) -> Any:
    return sent if isinstance(sent, str) else [part | {"type": part["type"].removeprefix("input_")} for part in sent]


def _possible_types(tool: FunctionTool, saved: dict[str, Any]) -> Iterator[Any]:
    found: list[Any] = []
    with suppress(LookupError, AttributeError):  # nothing is imported on the journal's word
        module, name = saved["class"].split(":")
        found += filter(hints.is_record, [reduce(getattr, name.split("."), sys.modules[module])])
    with suppress(Exception):
        is_agent = tool._is_agent_tool
        found.append(
            tool._agent_instance.output_type if is_agent else typing.get_type_hints(tool.__wrapped__)["return"]
        )
    yield from [*found, Any]
