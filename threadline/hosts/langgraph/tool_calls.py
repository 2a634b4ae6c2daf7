"""Takes each tool call that is made in a frame through the `Run`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature, unwrap
from typing import Any
from uuid import uuid4

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools.base import _format_output
from langgraph.errors import ParentCommand
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.pregel._io import read_channels
from langgraph.runtime import get_runtime
from langgraph.types import Command
from pydantic import ValidationError
from pydantic.v1 import ValidationError as OldValidationError

from threadline.errors import DefinitionError
from threadline.hosts.langgraph import pools, questions
from threadline.hosts.langgraph.codec import decode, encode
from threadline.hosts.langgraph.frames import FRAME, Frame, Waiting
from threadline.hosts.langgraph.interrupts import pausing
from threadline.hosts.langgraph.messages import latest_calls, shown
from threadline.hosts.langgraph.rejections import Rejected
from threadline.hosts.langgraph.threaded import in_thread
from threadline.journal.values import as_text, fingerprint, same
from threadline.logic.programs.adapter import Paused, ToolCall, ToolResult, Verdict

_RUN = signature(BaseTool.run)
_INVALID = (ValidationError, OldValidationError)

Use = Callable[..., Awaitable[Any]]  # `BaseTool.arun`, or `run` in a thread


@dataclass
class _Call:
    frame: Frame
    use: Use
    tool: BaseTool
    input: str | dict[str, Any]
    options: dict[str, Any]

    def __post_init__(self) -> None:
        self.given_id: str | None = self.options.get("tool_call_id")
        self.arguments: dict[str, Any] = shown(self._visible())
        self.id = self.given_id or self._models_id()
        name = f"{self.tool.name} {self.id or fingerprint(self.arguments)[:16]}"
        self.key = f"{self.frame.key}/{name} {self.frame.count(name)}"

    def _visible(self) -> dict[str, Any]:
        if isinstance(self.input, str):
            return {next(iter(self.tool.args), "input"): self.input}
        named = self.tool._filter_injected_args(self.input)
        return {name: value for name, value in named.items() if not isinstance(value, ToolRuntime)}

    def _models_id(self) -> str | None:
        """A hand-written loop may pass on only the arguments of the model's call."""
        waiting = [] if self.frame.in_tool else latest_calls(self.frame.input, unanswered=True)
        for call in [*self.frame.replies, *waiting]:
            is_it = (call["name"], shown(call["args"])) == (self.tool.name, self.arguments)
            if is_it and self.frame.count(f"claim {call['id']}") == 0:
                return call["id"]
        return None

    async def make(self) -> Any:
        frame, metadata = self.frame, self.options.get("metadata") or {}
        frame.check(is_sibling=self.given_id is not None and metadata.get("lc_tool_call_id") == self.given_id)
        with frame.busy():
            if questions.is_waiting(frame.execution.notes, self.key):
                raise Paused
            refusals = (ToolException, *(_INVALID if self._is_invalid() else ()))
            call = ToolCall(
                frame.scope, self.tool.name, self.arguments, self.id, frame.node, refusals=refusals, pauses=(Waiting,)
            )
            await frame.execution.before_call()
            output = self._output(await frame.execution.run.tool(call, self._invoke))
            if self.id and not self.given_id:
                frame.results[self.id] = as_text(_told(output)), "success"
            return output

    def _is_invalid(self) -> bool:
        """Only then does a ValidationError mean that the tool's own code hasn't run."""
        try:
            self.tool._to_args_and_kwargs(self.input if isinstance(self.input, str) else {**self.input}, self.given_id)
        except Exception as error:
            return isinstance(error, _INVALID)
        return False

    async def _invoke(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        outer, use = self.frame, self.use
        if name == self.tool.name:
            key, tool, input, options = self.key, self.tool, self._input_with(arguments), self.options
        else:
            key, (tool, input, options) = f"{self.key} {uuid4()}", self._reading_again(name, arguments)
            use = unwrap(BaseTool.arun)
        frame = Frame(outer.execution, key, "", outer.node, outer.task, outer.graph, in_tool=True, input=outer.input)
        frame.retries = outer.retries
        output, leaves = None, False
        with frame.entered():
            try:
                with pausing(frame):
                    output = await use(tool, input, **options)
            except ParentCommand as command:  # a graph inside it hands over to the one around it
                output, leaves = command.args[0], True
            await frame.settle()
        if frame.paused:
            raise Waiting
        saved = {"output": encode(output, f'The result of "{name}"'), "id": options.get("tool_call_id")}
        saved |= {"leaves": True} if leaves else {}
        return ToolResult(saved, _told(output), error=getattr(output, "status", None) == "error")

    def _input_with(self, arguments: dict[str, Any]) -> str | dict[str, Any]:
        """What is unchanged is passed as the object that was given."""
        if isinstance(self.input, str):
            return (
                self.input if all(same(arguments.get(k), v) for k, v in shown(self._visible()).items()) else arguments
            )
        injected = {name: value for name, value in self.input.items() if name not in self.arguments}
        return {
            name: self.input[name] if name in self.arguments and same(shown(value), self.arguments[name]) else value
            for name, value in arguments.items()
        } | injected

    def _reading_again(self, name: str, arguments: dict[str, Any]) -> tuple[BaseTool, dict[str, Any], dict[str, Any]]:
        """Another tool, whose `fresh_for` has run out."""
        tools = self.frame.execution.tools
        if name not in tools:
            raise DefinitionError(
                f"\"{name}\" has `fresh_for`, but it isn't found in the graph, so it can't run again."
            )
        assert self.frame.graph
        loop, config, runtime, id = self.frame.graph.loop, ensure_config(), get_runtime(), str(uuid4())
        given: ToolRuntime[Any, Any] = ToolRuntime(
            state=read_channels(loop.channels, loop.stream_keys),
            context=runtime.context,
            config=config,
            stream_writer=runtime.stream_writer,
            tool_call_id=id,
            store=runtime.store,
        )
        call = ToolNode([tools[name]])._inject_tool_args({"name": name, "args": arguments, "id": id}, given)
        return tools[name], call["args"], {"config": config, "tool_call_id": id}

    def _output(self, verdict: Verdict) -> Any:
        name = self.tool.name
        if verdict.outcome == "returned":
            output = decode(verdict.saved["output"], f'The result of "{name}"')
            _readdress(output, verdict.saved["id"], self.given_id)
            # If they are the same, the approval middleware has made the change, and it tells the model.
            is_changed = verdict.note and shown(verdict.arguments) != self.arguments
            if is_changed and self.id:
                output = _noted(output, verdict.note, self.id)
            if verdict.saved.get("leaves"):
                raise ParentCommand(output)
            return output
        if verdict.outcome == "answered":
            return _format_output(verdict.told, None, self.given_id, name, "success")
        if self.given_id is None:  # it would get bare words, and take them for the tool's result
            self.frame.results[self.id] = as_text(verdict.told), "error"
            raise Rejected(f"{name}: {as_text(verdict.told)}", self.id)
        return _format_output(as_text(verdict.told), None, self.given_id, name, "error")


def _results(output: Any) -> list[ToolMessage]:
    """Those that a tool's output holds."""
    if isinstance(output, Command):
        output = output.update.get("messages") if isinstance(output.update, dict) else output.update
    if isinstance(output, list):
        return [message for item in output for message in _results(item)]
    return [output] if isinstance(output, ToolMessage) else []


def _told(output: Any) -> Any:
    """As the model reads it, whether or not the call had an id."""
    if found := _results(output):
        return shown(found[-1].content)
    if isinstance(output, Command):
        return shown({"update": output.update, "goto": output.goto})
    return shown(getattr(_format_output(output, None, "id", "name", "success"), "content", output))


def _noted(output: Any, note: str, id: str) -> Any:
    for message in _results(output):
        if message.tool_call_id == id:
            content = message.content
            message.content = note + content if isinstance(content, str) else [{"type": "text", "text": note}, *content]
    return note + output if isinstance(output, str) else output


def _readdress(output: Any, recorded: str | None, id: str | None) -> None:
    """A model that is asked again gives the same call another id."""
    for message in _results(output):
        if id and message.tool_call_id == recorded:
            message.tool_call_id = id


def _call(frame: Frame, use: Use, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
    options = _RUN.bind(*args, **kwargs).arguments
    options |= options.pop("kwargs", {})
    return _Call(frame, use, options.pop("self"), options.pop("tool_input"), options)


def run(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if (frame := FRAME.get()) is None:
        pools.refuse_stray(args[0].name)
        return original(*args, **kwargs)

    def use(*args: Any, **kwargs: Any) -> Awaitable[Any]:
        return in_thread(partial(original, *args, **kwargs))

    return frame.execution.run.wait(_call(frame, use, args, kwargs).make())


async def arun(original: Use, /, *args: Any, **kwargs: Any) -> Any:
    if (frame := FRAME.get()) is None:
        pools.refuse_stray(args[0].name)
    return await (_call(frame, original, args, kwargs).make() if frame else original(*args, **kwargs))


async def arun_in_node(original: Use, /, *args: Any, **kwargs: Any) -> Any:
    """Around each of a `ToolNode`'s calls, so that one which pauses waits for those that haven't begun."""
    if (frame := FRAME.get()) is None:
        return await original(*args, **kwargs)
    with frame.busy():
        return await original(*args, **kwargs)
