"""ADK's tools, and the functions of its workflows, run through the `Run`."""

import asyncio
import copy
import inspect
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any

from google.adk.agents import Context, InvocationContext, LlmAgent
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.events import Event
from google.adk.sessions import BaseSessionService
from google.adk.tools.base_tool import BaseTool
from google.adk.utils._sync_runner import invoke_callable
from google.adk.workflow import FunctionNode
from google.adk.workflow._errors import NodeInterruptedError
from google.adk.workflow._tool_node import _ToolNode

from threadline.errors import DefinitionError
from threadline.hosts.adk import misfits
from threadline.hosts.adk.description import is_recorded, nodes_of, schema_of
from threadline.hosts.adk.effects import Effects
from threadline.hosts.adk.level import Level, caller, using
from threadline.hosts.adk.values import decode, encode, shown
from threadline.journal.values import fingerprint, same
from threadline.logic.programs.adapter import ToolCall, ToolResult, Verdict

REJECTED = "This tool call is rejected."  # ADK's own words
_PAUSES = (NodeInterruptedError,)
Function = Callable[[dict[str, Any]], Awaitable[Any]]


def node_call_id(invocation: str, path: str) -> str:
    """No model calls a node, and ADK's id for such a call is random."""
    return f"{invocation}:{path}"


async def call_tool(level: Level, tool: BaseTool, arguments: dict[str, Any], context: Context) -> Any:
    id, name = context.function_call_id, caller(context)
    scope, asked = level.scopes.get(context, f"{level.name}/{id}"), level.confirmations.asked
    # A call that was approved on other arguments than a callback has given it since is asked about again.
    alone = context.tool_confirmation is None or name in level.confirmations.approved
    if context.tool_confirmation is not None:
        id = asked.get(name, id)
    elif id in asked.values():
        id = f"{id}+"  # some providers reuse ids, and the other call's approval is not this one's
    call = ToolCall(scope, tool.name, shown(arguments), id, context.agent_name, pauses=_PAUSES, alone=alone)
    verdict, result = await _guarded(
        level, call, arguments, context, lambda given: _run_tool(tool, given, arguments, context)
    )
    if verdict.note and verdict.outcome == "returned":
        result = {"note": verdict.note, "result": result}
    return result


async def _run_tool(tool: BaseTool, given: dict[str, Any], asked: dict[str, Any], context: Context) -> Any:
    """Without the defaults that were filled in for the approver, which its confirmation rule may not take."""
    if added := given.keys() - asked.keys():
        declared = schema_of(tool).get("properties", {})
        usual = {name for name in added if same(given[name], declared.get(name, {}).get("default", ...))}
        given = {name: value for name, value in given.items() if name not in usual}
    return await tool.run_async(args=given, tool_context=context)


def with_recorded_tool(level: Level, node: _ToolNode) -> _ToolNode:
    """A copy of the node, whose tool runs through the `Run`."""

    async def run_async(*, args: dict[str, Any], tool_context: Context) -> Any:
        call = await _node_call(level, node.tool.name, args, tool_context)
        _, result = await _guarded(
            level, call, args, tool_context, lambda given: _run_tool(node.tool, given, args, tool_context)
        )
        return result

    tool = copy.copy(node.tool)
    vars(tool)["run_async"] = run_async
    return node.model_copy(update={"tool": tool})


def with_recorded_function(level: Level, node: FunctionNode, context: Context) -> FunctionNode:
    """A copy of the node, whose function runs through the `Run`."""
    if not is_recorded(node) or node.name == level.tool:
        return node

    async def function(**arguments: Any) -> AsyncIterator[Any]:
        arguments.pop(node._context_param_name or "", None)
        call = await _node_call(level, node.name, arguments, context)
        verdict, result = await _guarded(level, call, arguments, context, lambda given: _run(node, given, context))
        for item in result if verdict.outcome == "returned" and _yields(node) else [result]:
            if isinstance(item, Event):
                item.timestamp = time.time()
            yield item

    recorded = node.model_copy()
    recorded._func = recorded._unwrapped_func = function
    return recorded


async def _node_call(level: Level, name: str, arguments: dict[str, Any], context: Context) -> ToolCall:
    """The same in each retry, and in every leg, since ADK runs a node again if it finished without an event."""
    id = node_call_id("" if level.tool else context.invocation_id, context.node_path)
    scope, given = f"{id}/{fingerprint(shown(context.resume_inputs))}", shown(arguments, by_alias=False)  # as ADK asks
    what = fingerprint([level.name, re.sub(r"@\d+", "", scope), given])
    place, id = level.ledger.place_of(scope, id, what)
    try:
        if place == scope:  # otherwise it is a recorded run, and nothing new
            await level.trail.wait_for_turn(scope)
        level.trail.note(scope, [name])
    except DefinitionError as error:
        level.stop(error)
    level.ledger.met.add(_key(level, scope))
    return ToolCall(place, name, given, id, pauses=_PAUSES)


def _key(level: Level, scope: str) -> str:
    """A call's name in the ledger."""
    return scope if scope.startswith(level.name) else f"{level.name}/{scope}"


def _yields(node: FunctionNode) -> bool:
    return inspect.isasyncgenfunction(node._unwrapped_func) or inspect.isgeneratorfunction(node._unwrapped_func)


async def _run(node: FunctionNode, arguments: dict[str, Any], context: Context) -> Any:
    hints = node._type_hints
    arguments = {
        name: node._coerce_param(name, value, hints[name]) if name in hints else value
        for name, value in arguments.items()
    }
    if node._context_param_name in node._sig.parameters:
        arguments[node._context_param_name] = context
    if inspect.isasyncgenfunction(node._unwrapped_func):
        return [item async for item in node._func(**arguments)]
    if _yields(node):
        return list(node._func(**arguments))
    return await invoke_callable(node._func, arguments, unwrapped=node._unwrapped_func)


async def _guarded(
    level: Level, call: ToolCall, arguments: dict[str, Any], context: Context, function: Function
) -> tuple[Verdict, Any]:
    effects, place = Effects(level, context), _key(level, call.scope)
    level.ledger.met.add(place)
    abandoned = level.abandoned if context.session is level.session else asyncio.Event()
    fresh: list[tuple[Any, Any]] = []  # the record and the result, if it ran just now

    async def invoke(name: str, given: dict[str, Any]) -> ToolResult:
        if name != call.name:
            return await _read_again(level, name, given, context)
        # An argument that nobody changed is passed as it came, which may not be as JSON.
        kept = {key: arguments[key] for key in given.keys() & arguments.keys() if same(given[key], call.arguments[key])}
        turn = level.line.join()
        try:
            await level.writes.refresh(context.session)
            await level.ledger.begin(place, name, level.name)
            await turn.take_turn()
        finally:
            turn.leave()
        inside = level.inside(place, name, context, abandoned)
        level.ledger.running.add(place)
        try:
            result = await inside.host(lambda: function(copy.deepcopy(given) | kept))
        except Exception as error:
            effects.undo()
            if (misfit := misfits.behind(error, level.ledger.misfits)) and misfit.error is error:
                raise ValueError(misfit.text) from error
            raise
        finally:
            level.ledger.running.discard(place)
        try:
            record = {"result": encode(result, exact=False), **await effects.keep(place)}
        except ValueError as problem:
            record = {"problem": f"Its result can't be saved: {problem}."}
        fresh[:] = [(record, result)]
        return ToolResult(record, shown(result), error=isinstance(result, dict) and bool(result.get("error")))

    try:
        verdict = await level.through(lambda: level.run.tool(call, invoke))
    except asyncio.CancelledError:
        abandoned.set()
        raise
    if verdict.outcome != "returned":
        if fresh:
            effects.undo()
        return verdict, _told(verdict)
    if problem := verdict.saved.get("problem"):
        level.stop(DefinitionError(f'"{call.name}" ran, and the turn can\'t go on. {problem} Cancel the turn.'))
    if fresh:
        return verdict, fresh[0][1]
    try:
        await effects.replay(verdict.saved)
    except DefinitionError as error:
        level.stop(error)
    return verdict, decode(verdict.saved["result"], exact=False)


async def enqueue(level: Level, context: InvocationContext, event: Event, wait: Coroutine[Any, Any, None]) -> None:
    """A tool that has begun is seen through, so its events can't wait for a runner that may have ended."""
    waits = [asyncio.create_task(wait), asyncio.create_task(level.abandoned.wait())]
    try:
        done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in waits:
            task.cancel()
    if waits[0] in done:
        waits[0].result()
    elif not any(known.id == event.id for known in context.session.events):
        await BaseSessionService.append_event(context.session_service, context.session, event)


def _told(verdict: Verdict) -> Any:
    if verdict.outcome == "rejected":
        return rejection(verdict.reason)
    return copy.deepcopy(verdict.told) if verdict.outcome == "answered" else {"error": verdict.told}


def rejection(reason: str | None) -> dict[str, Any]:
    return {"error": REJECTED} | ({"reason": reason} if reason else {})


async def _read_again(level: Level, name: str, arguments: dict[str, Any], beside: Context) -> ToolResult:
    """Run a tool whose `fresh_for` has run out. Only its result matters, so its changes go to a copy."""
    session = beside.session
    await level.writes.refresh(session, always=True)
    state = {key: copy.deepcopy(v) if isinstance(v, list | dict) else v for key, v in session.state.items()}
    scratch = session.model_copy(update={"state": state, "events": list(session.events)})
    invocation = beside._invocation_context.model_copy(update={"session": scratch})
    context = Context(invocation, function_call_id=f"again-{name}")
    with using(None):
        for node in filter(None, [invocation.agent, *nodes_of(level.root)]):
            if isinstance(node, FunctionNode) and node.name == name:
                return ToolResult(None, shown(await _run(node, arguments, context)))
            tools = await node.canonical_tools(ReadonlyContext(invocation)) if isinstance(node, LlmAgent) else []
            for tool in [node.tool] if isinstance(node, _ToolNode) else tools:
                if tool.name == name:
                    return ToolResult(None, shown(await tool.run_async(args=arguments, tool_context=context)))
    raise DefinitionError(f'"{name}" has to be read again, and no agent has that tool any more.')
