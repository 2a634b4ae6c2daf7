"""A framework of the smallest kind, for testing what all hosted programs share.

A program is a list of async functions of (run, values). Each is a step, and is its own scope.
"""

from threadline.journal.records import Message, Usage
from threadline.logic.programs.adapter import (
    Answer,
    Description,
    FoundTool,
    ModelCall,
    ModelResult,
    Savepoint,
    ToolCall,
    ToolResult,
)
from threadline.logic.programs.hosted import Hosted


class Tiny:
    framework = "tiny"

    def __init__(self, nodes, tools, converses):
        self.nodes, self.tools, self.converses = nodes, tools, converses

    def describe(self):
        return Description(self.converses, [FoundTool(name) for name in self.tools])

    def check_input(self, input):
        pass

    def edit(self, saved, messages, values):
        talk = saved["talk"] if messages is None else [message.model_dump() for message in messages]
        return self.savepoint(saved["at"], talk, saved["values"] | dict(values))

    def savepoint(self, at, talk, values):
        messages, coming = [Message(**message) for message in talk], [node.__name__ for node in self.nodes[at : at + 1]]
        return Savepoint({"at": at, "talk": talk, "values": values}, messages, values, coming)

    async def advance(self, run):
        saved = run.saved or {"at": 0, "talk": [], "values": {}}
        at = 0 if run.begins else saved["at"]
        scope = Scope(run, str(at), self.tools, saved["talk"] + [message.model_dump() for message in run.messages])
        values = saved["values"] | dict(run.input)
        if at < len(self.nodes):
            values |= await self.nodes[at](scope, dict(values)) or {}
        await run.save(self.savepoint(at + 1, scope.talk, values))
        return Answer() if at + 1 >= len(self.nodes) else None


class Scope:
    def __init__(self, run, name, tools, talk):
        self.run, self.name, self.tools, self.talk = run, name, tools, talk

    async def call(self, name, id=None, needs_approval=False, **arguments):
        async def invoke(name, arguments):
            result = await self.tools[name](**arguments)
            return ToolResult(result, result)

        call = ToolCall(self.name, name, arguments, id, needs_approval=needs_approval)
        verdict = await self.run.tool(call, invoke)
        return verdict.saved if verdict.outcome == "returned" else verdict.told

    async def ask_model(self, prompt, reply, instructions=None):
        async def invoke(on_text):
            on_text(text := await reply())
            usage = Usage(input_tokens=10, output_tokens=2)
            return ModelResult(text, Message(role="assistant", content=text), usage)

        call = ModelCall(self.name, "gpt-4o-mini", [Message(role="user", content=prompt)], instructions)
        return await self.run.model(call, invoke)

    def say(self, text, **more):
        self.talk.append(Message(role="assistant", content=text, **more).model_dump())


def tiny(*nodes, tools=(), rules=None, converses=False, timeout=60, limits=None, name="tiny"):
    adapter = Tiny(nodes, {tool.__name__: tool for tool in tools}, converses)
    return Hosted(name, adapter, rules or {}, (), timeout, limits, None, None)
