"""Function tools, whose calls and approvals go through the journal. MCP tools and agents as tools are among them."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agents import (
    FunctionTool,
    FunctionToolResult,
    ModelBehaviorError,
    RunConfig,
    ToolApprovalItem,
    ToolCallOutputItem,
    ToolInputGuardrailTripwireTriggered,
)
from agents.run_internal import guardrails
from agents.run_internal.items import function_rejection_item, function_tool_error_output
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
from threadline.hosts.openai_agents.items import as_item, output_text
from threadline.hosts.openai_agents.offers import Gone
from threadline.hosts.openai_agents.places import Place, at
from threadline.hosts.openai_agents.turn import with_arguments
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
    judged: dict[str, Any] | None = None  # the arguments that its input guardrails have been given
    note: str = ""  # for the model alone
    answer: tuple[Any, str] | None = None  # a person's, as hooks get it and as the model does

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
        name, agent = func_tool.qualified_name, self.public_agent.name
        call = ToolCall(
            place.reply_scope, name, _arguments(tool_call.arguments), tool_call.call_id, agent, refusals=(Gone,)
        )
        _pending.set(pending := Pending(place, f"{place.reply_scope}/{tool_call.call_id}", tool_call, call))
        turn.unused_reply = False
        if place.in_sequence and not (func_tool._is_agent_tool or turn.holds_runs(pending.label)):
            turn.enter(pending.label)
        try:
            with at(place, pending.label):
                result = await super()._run_single_tool(task_state=task_state, func_tool=func_tool, tool_call=tool_call)
        except Paused as paused:
            self._paused = paused
            return None
        if place.in_sequence and pending.label not in turn.progress.reached:
            turn.leave(pending.label)
        item = result.run_item if isinstance(result, FunctionToolResult) else self._item(task_state.tool_run, result)
        if not isinstance(item, ToolCallOutputItem):
            return result
        if (edited := turn.progress.edited.get(pending.label)) is not None:
            item.raw_item = as_item(item.raw_item) | {"output": plain(edited)}
            item.output = outputs.answered(func_tool, output_text(edited))
            result = replace(result, output=item.output) if isinstance(result, FunctionToolResult) else item.output
        elif pending.note:
            sent = as_item(item.raw_item)
            noted, schema = outputs.with_note(sent["output"], pending.note), func_tool.output_json_schema
            item.raw_item = sent | {"output": function_tool_error_output(tool_call, noted, output_json_schema=schema)}
        if place.is_main:
            turn.keep_early(as_item(tool_call), as_item(item.raw_item))
        return result

    def _item(self, run: Any, result: Any) -> ToolCallOutputItem | None:
        """The SDK makes that of a guardrail's objection only when all the calls have ended."""
        if id(run) in self.schema_bypassed_tool_runs and id(run) not in self.output_items_by_tool_run:
            self._accept_output(
                run, self._output_item(run.function_tool, run.tool_call, result, bypass_output_schema=True)
            )
        return self.output_items_by_tool_run.get(id(run))

    def _output_item(self, func_tool: FunctionTool, tool_call: Any, result: Any, **given: Any) -> ToolCallOutputItem:
        pending = _pending.get(None)
        told = pending.answer[1] if pending and pending.answer and pending.answer[0] is result else result
        item = super()._output_item(func_tool, tool_call, told, **given)
        item.output = result
        return item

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
            pending.note = verdict.note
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
    """A tool's input guardrails judge arguments once. In a replay they might object to what the call has done."""
    pending, checks = _pending.get(), place.turn.progress.checks
    pending.checks, pending.judged = pending.checks + 1, _arguments(given["tool_context"].tool_arguments)
    label = with_arguments(f"{pending.label}/{pending.checks}", pending.judged)
    if label not in checks and given["func_tool"].tool_input_guardrails:
        with at(place, label):
            checks[label] = plain(await _execute_tool_input_guardrails(**given))
        await place.turn.save()
    return checks.get(label)


async def invoke(place: Place, *, function_tool: FunctionTool, context: ToolContext[Any], **_: Any) -> Invocation:
    pending, turn = _pending.get(), place.turn
    made: list[Invocation] = []
    tripped: list[Exception] = []

    async def run(name: str, arguments: dict[str, Any]) -> ToolResult:
        if place.in_sequence and not (function_tool._is_agent_tool or turn.holds_runs(pending.label)):
            turn.go_live()
        if name != pending.call.name:
            return await read_again(place, pending.label, context, name, arguments)
        _give_arguments(context, pending.text_of(arguments))
        work = partial(make, arguments)
        return await (turn.call(pending.label, arguments, work) if place.in_sequence else work())

    async def make(arguments: dict[str, Any]) -> ToolResult:
        try:
            objection = await _objection(pending, function_tool, context, arguments)
        except ToolInputGuardrailTripwireTriggered as tripwire:  # which the journal would take for the tool's failure
            tripped.append(tripwire)
            objection = f'The guardrail "{tripwire.guardrail.get_name()}" refused these arguments.'
        if objection is not None:
            return outputs.recorded(function_tool, pending.request, objection, is_error=True)
        result, error = await _call(place.for_tool(pending.label, arguments), function_tool, context)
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
        verdict = Verdict("returned", pending.call.arguments, turn.progress.errors[pending.label], note=pending.note)
        made.clear()
    else:
        _give_arguments(context, pending.text_of(verdict.arguments))
    turn.forget_result(pending.label, verdict.arguments)
    pending.note = verdict.note
    if place.in_sequence:
        turn.leave(pending.label)
    if tripped:
        raise tripped[-1]
    if verdict.outcome == "answered":
        pending.answer = outputs.answered(function_tool, verdict.told), as_text(verdict.told)
        return Invocation(pending.answer[0], is_sdk_generated_error=True)
    if verdict.outcome != "returned":  # after a cut-off or a stale read, for which the SDK has no words
        return Invocation(as_text(verdict.told), is_sdk_generated_error=True)
    if made:
        return made[-1]
    return Invocation(outputs.restored(function_tool, pending.request, verdict.saved), verdict.saved["error"])


async def _objection(
    pending: Pending, tool: FunctionTool, context: ToolContext[Any], arguments: dict[str, Any]
) -> str | None:
    """Why a call that is about to run can't, for reasons that have come up since the SDK let it through."""
    name, offer = pending.call.name, pending.place.offer
    if offer and name in offer.dropped:
        raise Gone(
            f'A call of "{name}" has yet to run, and "{pending.call.agent}" no longer has that tool. '
            "Put it back, or cancel the turn."
        )
    if offer and name in offer.disabled:
        return f"Tool {name} is currently disabled."
    if arguments == pending.judged:
        return None
    pending.checks -= 1  # it takes the place of the last
    given = {"func_tool": tool, "tool_context": context, "agent": context.agent, "tool_input_guardrail_results": []}
    return await check_input(pending.place, **given)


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
    result, error = await _call(place.for_tool(f"{label}/{name}", arguments), tool, own)
    if error:
        raise error
    return outputs.recorded(tool, request, result.output, result.is_sdk_generated_error)


def context_for(context: Any, tool: str, id: str, agent: Any, config: RunConfig) -> ToolContext[Any]:
    return ToolContext.from_agent_context(
        context, id, agent=agent, tool_name=tool, tool_arguments="", run_config=config
    )


async def _call(place: Place, tool: FunctionTool, context: ToolContext[Any]) -> tuple[Invocation, BaseException | None]:
    """What the SDK makes of the call, and the exception that it has put into words, if any."""
    raised: list[BaseException] = []
    token = _raised.set((tool, raised))
    try:
        # A call is seen through even if the turn is cancelled, so it holds the connections itself.
        async with servers.connected(place.turn.servers):
            with at(place):
                result = await _invoke_function_tool_with_metadata(
                    function_tool=tool, context=context, arguments=context.tool_arguments
                )
    finally:
        _raised.reset(token)
    return result, next(iter(raised), None)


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


def _arguments(text: str) -> dict[str, Any]:
    return {_RAW: text} if _is_raw(text) else loads(text or "{}")


def _is_raw(arguments: str) -> bool:
    try:
        return not isinstance(loads(arguments or "{}"), dict)
    except ValueError:
        return True


def _is_about_arguments(error: BaseException) -> bool:
    """The tool never began, so its outcome is known and another attempt can't help."""
    return isinstance(error, ModelBehaviorError) and str(error).startswith("Invalid JSON input for tool")
