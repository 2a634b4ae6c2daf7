"""What ADK has stopped to wait for, put to a person: confirmations, requests for input, long-running calls."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from google.adk.events import Event
from google.genai import types

from threadline.hosts.adk.events import CONFIRMATION, INPUT, as_response, last_turn, refuse_credentials
from threadline.hosts.adk.level import call_name
from threadline.hosts.adk.tools import node_call_id
from threadline.hosts.adk.values import shown
from threadline.hosts.adk.writing import responding
from threadline.logic.programs.adapter import Run, ToolCall

_NODE_CONFIRMATION = "wf_tool_confirmation:"
_USUAL_HINT = "Please approve or reject the tool call"
Waiting = tuple[Event, types.FunctionCall]


def waiting(events: Sequence[Event]) -> list[Waiting]:
    found: dict[str | None, Waiting] = {}
    for event in last_turn(events):
        for response in event.get_function_responses():
            found.pop(response.id, None)
        waits = event.long_running_tool_ids or ()
        found |= {call.id: (event, call) for call in event.get_function_calls() if call.id in waits}
    return list(found.values())


def to_confirm(events: Sequence[Event]) -> dict[str, str]:
    """The calls that have needed confirmation in this turn, by name, each with an id that is its own."""
    ids: dict[str, str] = {}
    for event in last_turn(events):
        for call in event.get_function_calls():
            if call.name == CONFIRMATION:
                id = (call.args or {})["originalFunctionCall"]["id"]
                name = call_name(event.author, event.branch, id)
                ids.setdefault(name, name if id in ids.values() else id)
    return ids


async def answers(run: Run, events: Sequence[Event], arguments: Mapping[str, Any]) -> types.Content | None:
    """Ask about all at once. ADK gives a message to one agent, so this one has the answers for the first."""
    if not (calls := waiting(events)):
        return None
    ids = to_confirm(events)
    given = await asyncio.gather(*(_answer(run, *waits, ids, arguments) for waits in calls), return_exceptions=True)
    parts: list[types.Part] = []
    for (event, call), answer in zip(calls, given, strict=True):
        if isinstance(answer, BaseException):
            raise answer
        if (event.author, event.branch) == (calls[0][0].author, calls[0][0].branch):
            parts += responding(call, answer).parts or ()
    return types.Content(role="user", parts=parts)


async def _answer(
    run: Run, event: Event, call: types.FunctionCall, ids: Mapping[str, str], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    scope, asked = f"{event.id}/{call.id}", shown(call.args or {})
    refuse_credentials(event)
    if call.name == CONFIRMATION:
        made, wanted = asked["originalFunctionCall"], asked.get("toolConfirmation", {})
        name = call_name(event.author, event.branch, made["id"])
        given = arguments.get(name, made.get("args", {}))
        tool = ToolCall(scope, made["name"], given, ids[name], event.author, needs_approval=True)
        return await _confirm(run, tool, wanted.get("hint"), wanted.get("payload"))
    if call.name == INPUT and call.id and call.id.startswith(_NODE_CONFIRMATION):
        made, id = asked["payload"], node_call_id(event.invocation_id, call.id.removeprefix(_NODE_CONFIRMATION))
        tool = ToolCall(scope, made["tool_name"], made["args"], id, needs_approval=True)
        return await _confirm(run, tool, asked.get("message"), made.get("confirmation_payload"))
    if call.name == INPUT:
        details = {key: asked[key] for key in ("payload", "response_schema") if asked.get(key) is not None}
        text = asked.get("message") or f'"{event.author}" needs an answer.'
        return as_response(await run.ask(scope, event.author, text, details or None))
    return as_response(await run.ask(scope, call.name or "", f'What is the result of "{call.name}"?', asked))


async def _confirm(run: Run, call: ToolCall, hint: str | None, payload: Any) -> dict[str, Any]:
    hint = None if not hint or hint.startswith(_USUAL_HINT) else hint
    if payload is not None:
        text = hint or f'"{call.name}" needs this filled in.'
        answer = await run.ask(call.scope, call.name, text, {"arguments": call.arguments, "payload": payload})
        return {"confirmed": True, "payload": payload if answer is True else answer}
    verdict = await run.approval(replace(call, hint=hint))
    if verdict.outcome == "rejected":
        return {"confirmed": False} | ({"hint": verdict.reason} if verdict.reason else {})
    return {"confirmed": True}
