"""Hosted programs of the tiny framework, for testing what reads their sessions."""

import asyncio
from contextvars import ContextVar
from dataclasses import replace

from tests.hosts.tiny import Tiny, tiny
from threadline import Rules
from threadline.journal.records import Call, Message, Usage
from threadline.journal.values import dumps
from threadline.logic.programs.adapter import Answer, ModelCall, ModelResult, ToolCall, ToolResult
from threadline.logic.programs.hosted import Hosted

SAVED_ONLY = "only in the framework's own form"
_scope = ContextVar("scope")


async def reply(scope, text, *calls, agent="clerk"):
    """A model call on the whole conversation, which answers with this text and these calls of (id, name, arguments)."""
    asked = [Call(id=id, name=name, arguments=dumps(arguments)) for id, name, arguments in calls]
    message = Message(role="assistant", content=text, tool_calls=asked)

    async def invoke(on_text):
        on_text(text)
        return ModelResult(SAVED_ONLY, message, Usage(input_tokens=10, output_tokens=2))

    talk = [Message(**said) for said in scope.talk]
    await scope.run.model(
        ModelCall(scope.name, "gpt-4o-mini", talk, "Be brief.", ["pay"], agent, in_order=True), invoke
    )
    return message


async def speak(scope, text, *calls):
    scope.talk.append((await reply(scope, text, *calls)).model_dump())


async def use(scope, id, name, arguments, **options):
    async def invoke(name, arguments):
        _scope.set(scope)
        result = await scope.tools[name](**arguments)
        return ToolResult([result, SAVED_ONLY], result)

    verdict = await scope.run.tool(ToolCall(scope.name, name, arguments, id, "clerk", **options), invoke)
    return verdict.saved[0] if verdict.outcome == "returned" else verdict.told


async def answer_calls(scope, *calls):
    for call in calls:
        scope.talk.append(Message(role="tool", tool_call_id=call[0], content=await use(scope, *call)).model_dump())


async def pay(amount, card="4111"):
    return f"paid {amount}"


async def delegate(task):
    """An agent as a tool."""
    await reply(_scope.get(), "Inner words", agent="payer")
    return await use(_scope.get(), "inner", "pay", {"card": "4111", "amount": 9}, hint="It is over the limit.")


DELEGATE = ("c1", "delegate", {"task": "pay"})


async def think(scope, values):
    await speak(scope, "One moment.", DELEGATE)


async def act(scope, values):
    await answer_calls(scope, DELEGATE)
    return {"paid": values.get("paid", 0) + 1}


async def conclude(scope, values):
    await speak(scope, "It is paid.")


async def review(scope, values):
    draft = (await reply(scope, "A draft")).content
    return {"draft": draft, "verdict": await scope.run.ask(scope.name, "review", "Send it?", {"to": "<b>Ada</b>"})}


async def settle(scope, values):
    return {"receipt": await use(scope, None, "pay", {"amount": values["amount"]}, needs_approval=True, editable=False)}


async def echo(scope, values):
    scope.say(f"You said {scope.talk[-1]['content']}.")


async def forget(scope, values):
    del scope.talk[:-2]


async def hang():
    await asyncio.Event().wait()


class Guarded(Tiny):
    """Each step is another agent's, and a guardrail stops the reply."""

    def savepoint(self, at, talk, values):
        return replace(super().savepoint(at, talk, values), agent=self.nodes[at - 1].__name__)

    async def advance(self, run):
        return await super().advance(run) and Answer("I can't say.", blocked=True)


desk = tiny(
    think, act, conclude, tools=[pay, delegate], rules={"pay": Rules(approval=True)}, converses=True, name="desk"
)
letter = tiny(review, settle, tools=[pay], name="letter")
parrot = tiny(echo, forget, converses=True, name="parrot")
guarded = Hosted("guarded", Guarded([echo, conclude], {}, True), {}, (), 60, None, None, None)
PROGRAMS = (desk, letter, parrot, guarded)
