"""A model's call of a tool, with the callbacks around it. Once it has a response, that stands in every replay."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.adk.agents import Context
from google.adk.events import Event
from google.adk.flows.llm_flows.tools._caller import _PreparedFunctionCall

from threadline.errors import DefinitionError
from threadline.hosts.adk import events
from threadline.hosts.adk.effects import Effects
from threadline.hosts.adk.level import Level, caller
from threadline.hosts.adk.trail import strayed


async def respond(
    level: Level, call: _PreparedFunctionCall, make: Callable[[], Awaitable[Event | None]]
) -> Event | None:
    context, ledger = call.tool_context, level.ledger
    id = context.function_call_id
    key = level.next_key(f"{level.made_in.get((context.branch, id), level.name)}/{id}").removesuffix("#1")
    level.scopes[context] = key
    ledger.met.add(key)
    try:
        if key in ledger.responses:
            return await _replay(level, ledger.responses[key], context)
        if call.tool_lookup_error and key in ledger.begun:
            raise strayed(f'a call of "{call.tool.name}" had begun, and the agent has no such tool any more')
        await level.writes.refresh(context.session)
    except DefinitionError as error:
        level.stop(error)
    effects = Effects(level, context)
    event = await make()
    record = await effects.keep()
    if context.actions.requested_tool_confirmations and caller(context) in level.confirmations.arguments:
        record["arguments"] = level.confirmations.arguments[caller(context)]
    try:
        if event:
            record["event"] = events.dump(Event(author=event.author, content=event.content))
    except DefinitionError as error:
        level.stop(error)
    if "problem" not in record:  # otherwise its event fails the turn
        ledger.responses[key] = record
    return event


async def _replay(level: Level, record: dict[str, Any], context: Context) -> Event | None:
    await Effects(level, context).replay(record)
    if "arguments" in record:
        level.confirmations.arguments[caller(context)] = record["arguments"]
    if "event" not in record:
        return None
    made = events.load(record["event"])
    return Event(
        invocation_id=context.invocation_id,
        author=made.author,
        content=made.content,
        actions=context.actions,
        branch=context.branch,
    )


async def unless_begun(level: Level, context: Context, check: Callable[[], Awaitable[Any]]) -> Any:
    """What may answer in place of a tool has no say about a call that has begun."""
    if level.scopes.get(context) not in level.ledger.begun:
        return await check()
    effects = Effects(level, context)
    if await check() is not None:
        effects.undo()
    return None
