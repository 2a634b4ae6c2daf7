"""Shell, apply_patch and custom tools. The SDK runs each kind in its own way, so that whole run is what is recorded."""

import copy
import dataclasses
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agents import ApplyPatchTool, CustomTool, ShellTool, ToolCallOutputItem
from agents.run_internal import tool_execution
from agents.run_internal.items import apply_patch_rejection_item, shell_rejection_item
from agents.util._approvals import evaluate_needs_approval_setting

from threadline.errors import DefinitionError
from threadline.hosts.openai_agents import items, tools
from threadline.hosts.openai_agents.places import Place, at
from threadline.journal.values import as_text, plain
from threadline.logic.programs.adapter import ToolCall, ToolResult, Verdict

NativeTool = ShellTool | ApplyPatchTool | CustomTool
Execute = Callable[..., Awaitable[Any]]


async def execute(original: Execute, place: Place, *, call: Any, **given: Any) -> Any:
    """call: the SDK's, which pairs the model's request with its tool."""
    turn, agent, commit = place.turn, given["agent"], given.pop("tool_output_committer", None)
    tool = getattr(call, dataclasses.fields(call)[1].name)
    request = items.as_item(call.tool_call)
    id, label = request["call_id"], f"{place.reply_scope}/{request['call_id']}"
    await tools.input_guardrails(place)
    turn.unused_reply = False
    if place.in_sequence:
        turn.enter(label)
    # With `on_approval` it is the user's code that decides, inside the SDK's run of the call.
    asks = tool.on_approval is None and await _needs_approval(tool, request, given["context_wrapper"])
    ours = ToolCall(place.reply_scope, tool.name, items.native_arguments(request), id, agent.name, asks)

    async def run(name: str, arguments: dict[str, Any]) -> ToolResult:
        if place.in_sequence:
            turn.go_live()
        if name != tool.name:
            context = tools.context_for(given["context_wrapper"], tool.name, id, agent, given["config"])
            return await tools.read_again(place, label, context, name, arguments)
        work = partial(make, arguments)
        return await (turn.call(label, arguments, work) if place.in_sequence else work())

    async def make(arguments: dict[str, Any]) -> ToolResult:
        approved = copy.copy(tool)
        approved.needs_approval = tool.needs_approval if tool.on_approval else False
        chosen = call.tool_call if arguments == ours.arguments else _changed(request, arguments)
        with at(place.for_tool(label, arguments)):
            item = await original(call=type(call)(chosen, approved), **given)
        if not isinstance(item, ToolCallOutputItem):
            raise DefinitionError(f'`on_approval` of the tool "{tool.name}" must approve or reject.')
        sent = items.as_item(item.raw_item) | {"call_id": id}
        return ToolResult(
            {"text": plain(item.output), "sent": sent}, plain(item.output), sent.get("status") == "failed"
        )

    verdict = await turn.run.approval(ours, if_needed=True)
    if verdict.outcome != "rejected":
        verdict = await turn.run.tool(ours, run)
        turn.forget_result(label, verdict.arguments)
    if place.in_sequence:
        turn.leave(label)
    item = await _output(tool, request, verdict, given)
    if commit:
        commit(item)
    if place.is_main:
        turn.keep_early(request, items.as_item(item.raw_item))
    return item


async def _needs_approval(tool: NativeTool, request: items.Item, context: Any) -> bool:
    subjects: list[Any]
    if isinstance(tool, ShellTool):
        subjects = [tool_execution.coerce_shell_call(request).action]
    elif isinstance(tool, ApplyPatchTool):
        subjects = tool_execution.coerce_apply_patch_operations(request, context_wrapper=context)
    else:
        subjects = [request["input"]]
    rule = tool.runtime_needs_approval() if isinstance(tool, CustomTool) else tool.needs_approval
    for subject in subjects:
        if await evaluate_needs_approval_setting(rule, context, subject, request["call_id"]):
            return True
    return False


def _changed(request: items.Item, arguments: dict[str, Any]) -> items.Item:
    """Under another id, since the SDK holds an id to the arguments that came with it."""
    rest = {key: part for key, part in request.items() if key not in items.NATIVE_ARGUMENTS}
    given = {"action": arguments} if request["type"] == "shell_call" else arguments
    return rest | given | {"type": request["type"], "call_id": f"{request['call_id']}-changed"}


async def _output(tool: NativeTool, request: items.Item, verdict: Verdict, given: dict[str, Any]) -> ToolCallOutputItem:
    agent, id = given["agent"], request["call_id"]
    if verdict.outcome == "returned":
        text, sent = verdict.saved["text"], plain(verdict.saved["sent"])
        if verdict.note and isinstance(tool, ShellTool):
            sent["output"].insert(0, _printed(verdict.note))
        elif verdict.note:
            sent["output"] = verdict.note + sent.get("output", "")
        return ToolCallOutputItem(agent=agent, output=text, raw_item=sent)
    if verdict.outcome == "rejected":
        context = tools.context_for(given["context_wrapper"], tool.name, id, agent, given["config"])
        text = await tools.rejection(verdict, context, tool.type)
    else:
        text = verdict.note + as_text(verdict.told)
    if isinstance(tool, ShellTool):
        item = shell_rejection_item(agent, id, tool_call=request, rejection_message=text)
        success: items.Item = {"output": [_printed(text)]}
    else:
        kind: Any = "custom_tool_call_output" if isinstance(tool, CustomTool) else "apply_patch_call_output"
        item = apply_patch_rejection_item(agent, id, tool_call=request, output_type=kind, rejection_message=text)
        success = {} if isinstance(tool, CustomTool) else {"status": "completed"}
    if verdict.outcome == "answered":
        item.raw_item = items.as_item(item.raw_item) | success
    return item


def _printed(text: str) -> items.Item:
    return {"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
