"""Function tools, whose calls and approvals go through the journal. MCP tools and agents as tools are among them."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from agents import FunctionTool, FunctionToolResult, ModelBehaviorError, RunConfig, ToolApprovalItem
from agents.run_internal import guardrails
from agents.run_internal.items import function_rejection_item
from agents.run_internal.tool_execution import (
    _execute_tool_input_guardrails,
    _FunctionToolBatchExecutor,
    resolve_approval_rejection_message,
)
from agents.tool import (
    _FunctionToolInvocationResult as Invocation,
    _invoke_function_tool_with_metadata,
    get_function_tool_origin,
    maybe_invoke_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from threadline.errors import DefinitionError, StoreError
from threadline.hosts.openai_agents import outputs, servers
from threadline.hosts.openai_agents.items import as_item
from threadline.hosts.openai_agents.turn import Place, at
from threadline.journal.values import as_text, dumps, loads, plain
from threadline.logic.programs.adapter import Paused, ToolCall, ToolResult, Verdict

FATAL = (DefinitionError, StoreError)  # no tool's failure, so the model is never told of them in place of a result
_RAW = "input"  # the name that arguments go by when they aren't a JSON object


@dataclass
class Pending:
    """A call on its way through the SDK's approval, guardrails and hooks."""

    place: Place
    label: str
    request: ResponseFunctionToolCall
    call: ToolCall
    checks: int = 0

    def text_of(self, arguments: dict[str, Any]) -> str:
        if arguments == self.call.arguments:
            return self.request.arguments
        return arguments[_RAW] if _is_raw(self.request.arguments) and _RAW in arguments else dumps(arguments)


_pending: ContextVar[Pending] = ContextVar("threadline.openai_agents.call")
_raised: ContextVar[tuple[FunctionTool | None, list[BaseException]]] = ContextVar("threadline.openai_agents.raised")


class RecordedBatch(_FunctionToolBatchExecutor):
    """The calls of one reply. One that has to wait lets the others end, where the SDK would cancel them."""

    def __init__(self, place: Place, **given: Any) -> None:
        super().__init__(**given)
        self._place = place
        self._paused: Paused | None = None

    async def execute(self) -> Any:
        if self.tool_runs:
            await input_guardrails(self._place)
        return await super().execute()

    async def _run_single_tool(
        self, *, task_state: Any, func_tool: FunctionTool, tool_call: ResponseFunctionToolCall
    ) -> Any:
        place, turn = self._place, self._place.turn
        arguments = {_RAW: tool_call.arguments} if _is_raw(tool_call.arguments) else loads(tool_call.arguments or "{}")
        name, agent = func_tool.qualified_name, self.public_agent.name
        call = ToolCall(place.reply_scope, name, arguments, tool_call.call_id, agent)
        _pending.set(pending := Pending(place, f"{place.reply_scope}/{tool_call.call_id}", tool_call, call))
        turn.unused_reply = False
        if place.in_sequence and not func_tool._is_agent_tool:
            turn.enter(pending.label)
        try:
            result = await super()._run_single_tool(task_state=task_state, func_tool=func_tool, tool_call=tool_call)
        except Paused as paused:
            self._paused = paused
            return None
        if place.in_sequence and pending.label not in turn.progress.reached:
            turn.leave(pending.label)
        item = result.run_item if isinstance(result, FunctionToolResult) else None
        if place.is_main and (item := item or self.output_items_by_tool_run.get(id(task_state.tool_run))):
            turn.keep_early(as_item(tool_call), as_item(item.raw_item))
        return result

    def _build_function_tool_results(self) -> list[FunctionToolResult]:
        if self._paused:
            self._place.turn.note_context()
            raise self._paused
        return super()._build_function_tool_results()

    async def _maybe_execute_tool_approval(self, **given: Any) -> Any:
        result = await super()._maybe_execute_tool_approval(**given)
        if result is not None and not isinstance(result.run_item, ToolApprovalItem):
            return result
        pending, tool, context = _pending.get(), given["func_tool"], given["tool_context"]
        pending.call = replace(pending.call, needs_approval=result is not None)
        verdict = await self._place.turn.run.approval(pending.call, if_needed=True)
        if verdict.outcome != "rejected":
            _give_arguments(context, pending.text_of(verdict.arguments))
            return None
        text = await rejection(verdict, context)
        item = function_rejection_item(
            self.public_agent,
            given["tool_call"],
            rejection_message=text,
            output_json_schema=tool.output_json_schema,
            scope_id=self.tool_state_scope_id,
            tool_origin=get_function_tool_origin(tool),
        )
        return FunctionToolResult(tool=tool, output=text, run_item=item)


async def check_input(place: Place, **given: Any) -> str | None:
    """A tool's input guardrails judge a call once. In a replay they might object to what the call itself has done."""
    if not given["func_tool"].tool_input_guardrails:
        return None
    pending, checks = _pending.get(), place.turn.progress.checks
    pending.checks += 1
    label = f"{pending.label}/{pending.checks}"
    if label not in checks:
        checks[label] = plain(await _execute_tool_input_guardrails(**given))
        await place.turn.save()
    return checks[label]


async def invoke(place: Place, *, function_tool: FunctionTool, context: ToolContext[Any], **_: Any) -> Invocation:
    pending, turn = _pending.get(), place.turn
    made: list[Invocation] = []

    async def run(name: str, arguments: dict[str, Any]) -> ToolResult:
        if place.in_sequence and not function_tool._is_agent_tool:
            turn.go_live()
        if name != pending.call.name:
            return await read_again(place, pending.label, context, name, arguments)
        _give_arguments(context, pending.text_of(arguments))
        try:
            result, error = await _call(place, pending.label, function_tool, context)
        except Exception:
            await _keep_context(pending)
            raise
        await _keep_context(pending)
        is_error = result.is_sdk_generated_error or error is not None
        recorded = outputs.recorded(function_tool, pending.request, result.output, is_error)
        if error is None:
            made.append(result)
            return recorded
        # The exception that is raised again in a replay is a copy, and might not be put in the same words.
        turn.progress.errors[pending.label] = recorded.saved
        await turn.save()
        raise error

    try:
        verdict = await turn.run.tool(pending.call, run)
    except Exception as error:
        if isinstance(error, FATAL) or pending.label not in turn.progress.errors:
            raise
        verdict = Verdict("returned", pending.call.arguments, turn.progress.errors[pending.label])
        made.clear()
    if place.in_sequence:
        turn.leave(pending.label)
    if verdict.outcome != "returned":  # after a cut-off or a stale read, for which the SDK has no words
        return Invocation(verdict.note + as_text(verdict.told), is_sdk_generated_error=True)
    if verdict.note:
        return Invocation(outputs.with_note(verdict.saved, verdict.note), is_sdk_generated_error=True)
    if made:
        return made[-1]
    return Invocation(outputs.restored(function_tool, pending.request, verdict.saved), verdict.saved["error"])


async def report_failure(place: Place, *, context: Any, error: BaseException, **given: Any) -> str | None:
    """The SDK turns a tool's exception into words for the model, and a tool's `Rules` need to know of it."""
    if cause := fatal_cause(error):
        raise cause
    tool, raised = _raised.get((None, []))
    if tool is not None and tool.name == given["function_tool"].name and not _is_about_arguments(error):
        raised.append(error)
    return await maybe_invoke_function_tool_failure_error_function(context=context, error=error, **given)


def fatal_cause(error: BaseException | None) -> Exception | None:
    """The SDK wraps what comes out of a tool."""
    while error is not None and not isinstance(error, FATAL):
        error = error.__cause__
    return error


async def read_again(
    place: Place, label: str, context: ToolContext[Any], name: str, arguments: dict[str, Any]
) -> ToolResult:
    """For `fresh_for`. label, context: those of the call that waits for it."""
    if (tool := place.turn.tools.get(name)) is None:
        raise LookupError(f'The agent no longer has a function tool "{name}".')
    id = f"{context.tool_call_id}-{name}"
    request = ResponseFunctionToolCall(type="function_call", call_id=id, name=tool.name, arguments=dumps(arguments))
    own = ToolContext.from_agent_context(context, id, tool_call=request)
    result, error = await _call(place, f"{label}/{name}", tool, own)
    if error:
        raise error
    return outputs.recorded(tool, request, result.output, result.is_sdk_generated_error)


def context_for(context: Any, tool: str, id: str, agent: Any, config: RunConfig) -> ToolContext[Any]:
    return ToolContext.from_agent_context(
        context, id, agent=agent, tool_name=tool, tool_arguments="", run_config=config
    )


async def _call(
    place: Place, label: str, tool: FunctionTool, context: ToolContext[Any]
) -> tuple[Invocation, BaseException | None]:
    """What the SDK makes of the call, and the exception that it has put into words, if any."""
    raised: list[BaseException] = []
    token = _raised.set((tool, raised))
    try:
        # A call is seen through even if the turn is cancelled, so it holds the connections itself.
        async with servers.connected(place.turn.servers):
            with at(place.for_tool(label, tool._is_agent_tool)):
                result = await _invoke_function_tool_with_metadata(
                    function_tool=tool, context=context, arguments=context.tool_arguments
                )
    finally:
        _raised.reset(token)
    return result, next(iter(raised), None)


async def _keep_context(pending: Pending) -> None:
    if pending.place.in_sequence:
        await pending.place.turn.keep_context(pending.label)


async def input_guardrails(place: Place) -> None:
    """Wait for those that run beside the first model call, so that nobody is asked about a call that they refuse."""
    gate = guardrails._input_guardrail_tool_gate.get()
    if gate is not None and gate.task is not None:
        await asyncio.wait([gate.task])
        gate.task.result()
    if place.is_main:
        await place.turn.admit()


async def rejection(verdict: Verdict, context: ToolContext[Any], kind: Any = "function") -> str:
    """As for `state.reject(item, rejection_message=reason)`."""
    assert context.run_config is not None
    return verdict.reason or await resolve_approval_rejection_message(
        context_wrapper=context,
        run_config=context.run_config,
        tool_type=kind,
        tool_name=context.qualified_tool_name,
        call_id=context.tool_call_id,
    )


def _give_arguments(context: ToolContext[Any], text: str) -> None:
    if text != context.tool_arguments:
        context.tool_arguments, context._function_tool_arguments = text, None
        if context.tool_call is not None:
            context.tool_call = context.tool_call.model_copy(update={"arguments": text})


def _is_raw(arguments: str) -> bool:
    try:
        return not isinstance(loads(arguments or "{}"), dict)
    except ValueError:
        return True


def _is_about_arguments(error: BaseException) -> bool:
    """The tool never began, so its outcome is known and another attempt can't help."""
    return isinstance(error, ModelBehaviorError) and str(error).startswith("Invalid JSON input for tool")
