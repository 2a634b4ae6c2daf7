"""`Agent`: a model and tools in a loop."""

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from numbers import Number
from typing import Any

from pydantic import BaseModel

from threadline.errors import DefinitionError
from threadline.journal.records import Api, Definition
from threadline.journal.values import clean, fingerprint, plain
from threadline.logic.programs.context import Context
from threadline.logic.programs.guards import Check, ErrorHandler, guard
from threadline.logic.programs.options import (
    Duration,
    Hook,
    Limits,
    Model,
    Retry,
    Window,
    as_model,
    as_retry,
    check_type,
    seconds,
)
from threadline.logic.programs.program import Invariant, Program
from threadline.logic.programs.tool import ApprovalRule, Tool, Toolset, tool

Instructions = str | Callable[[Context], str | Awaitable[str]]
"""An agent's system prompt: text, or a function of the context, async or not, that gives it."""

_UNRECORDED = ("extra_headers", "extra_query", "extra_body")  # any of these may hold a key


class Agent(Program):
    """A model and its tools.

    Args:
        name: 1 to 64 letters, digits, "_" and "-". Sessions find their program by it.
        model: A `Model`, or a model's name.
        instructions: The system prompt. A function of the context is run when a session first needs it, and its result
            is recorded. If that is None, there is no system prompt.
        tools: Tools, toolsets such as an MCP server, and other agents.
        description: What other agents are told of it, when it is their tool or they may hand off to it.
        output: A pydantic model for the final answer.
        repairs: How many times an answer that doesn't fit `output` goes back to the model.
        api: Shorthand for `Model.api`.
        settings: Shorthand for `Model.settings`.
        client: Shorthand for `Model.client`.
        fallback: The model to use when the first has failed for good.
        retry: For each model call: a `Retry`, or a number of attempts.
        timeout: For each attempt at a model call.
        window: What to do when the conversation outgrows the model.
        limits: The steps, tokens and cost at which a session pauses for a person.
        on_ask: A function of a `Notice`. It runs when an ask opens, nears its deadline or is escalated.
        remind_before: How long before a deadline `on_ask` is told. Default: with a fifth of the time left.
        invariants: Functions of the state that must stay true. A broken one is reported by `patterns`.
        handoffs: Agents that it may give the conversation to, each by a tool `transfer_to_NAME`.
        check_input: A `Check` of each message, before the model sees it.
        check_output: A `Check` of each reply, before the customer sees it.
        on_tool_error: A function of (error, ctx) that says what the model is told of a tool's exception.
        batch: Let quick idempotent steps share an activity, also in the agents and graphs that it uses.

    Raises:
        DefinitionError: An option is wrong, or two tools have one name.
    """

    kind = "agent"

    def __init__(
        self,
        name: str,
        *,
        model: Model | str,
        instructions: Instructions = "",
        tools: Iterable["Tool | Toolset | Agent"] = (),
        description: str | None = None,
        output: type[BaseModel] | None = None,
        repairs: int = 2,
        api: Api | None = None,
        settings: Mapping[str, Any] | None = None,
        client: Any = None,
        fallback: Model | str | None = None,
        retry: Retry | int = 6,
        timeout: Duration = 600.0,
        window: Window | None = None,
        limits: Limits | None = None,
        on_ask: Hook | None = None,
        remind_before: Duration | None = None,
        invariants: Sequence[Invariant] = (),
        handoffs: Iterable["Agent"] = (),
        check_input: Check | None = None,
        check_output: Check | None = None,
        on_tool_error: ErrorHandler | None = None,
        batch: bool = False,
    ) -> None:
        super().__init__(name, limits, on_ask, remind_before, invariants, batch)
        if not isinstance(instructions, str) and not callable(instructions):
            raise DefinitionError(f'The instructions of agent "{name}" must be text or a function.')
        if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise DefinitionError(f'`output` of agent "{name}" must be a pydantic model, not {output!r}.')
        if output:
            check_type(f'`repairs` of "{name}"', repairs, Number)
        check_type(f'`description` of "{name}"', description or "", str)
        check_type(f'`tools` of "{name}"', tools, Iterable)
        given: dict[str, Any] = {"api": api, "settings": settings, "client": client}
        self.model = dataclasses.replace(as_model(model), **{k: v for k, v in given.items() if v is not None})
        self.fallback = None if fallback is None else as_model(fallback)
        self.instructions = clean(instructions) if isinstance(instructions, str) else instructions
        self.description = description
        self.output = output
        self.repairs = repairs
        self.retry = as_retry(retry)
        self.timeout = seconds("timeout", timeout)
        self.window = window or Window()
        check_type(f'`window` of "{name}"', self.window, Window)
        tools = list(tools)
        self.toolsets = [item for item in tools if isinstance(item, Toolset)]
        self._declared = [self._as_tool(item) for item in tools if not isinstance(item, Toolset)]
        guards = {"check_input": check_input, "check_output": check_output, "on_tool_error": on_tool_error}
        self.guards = {option: guard(name, option, given) for option, given in guards.items() if given is not None}
        self.tools: dict[str, Tool] = {}
        self.bind([])
        for other in handoffs if isinstance(handoffs, Iterable) and not isinstance(handoffs, str) else [handoffs]:
            self.add_handoff(other)

    @property
    def handoffs(self) -> tuple[Program, ...]:
        return tuple(item.hands_to for item in self._declared if item.hands_to)

    def add_handoff(self, other: "Agent") -> None:
        """Let it hand off to an agent that is made after this one, such as the way back."""
        if not isinstance(other, Agent) or other is self:
            raise DefinitionError(f'Agent "{self.name}" can hand off only to another Agent, not to {other!r}.')

        def transfer() -> None:
            raise DefinitionError("A handoff happens only inside a session.")

        about = f"Hand the conversation over to the {other.name} agent. {other.description or ''}".strip()
        made = dataclasses.replace(tool(name=f"transfer_to_{other.name}", description=about)(transfer), hands_to=other)
        found = [item for item in self.tools.values() if item not in self._declared]
        self.bind([made, *found])
        self._declared.append(made)

    def _as_tool(self, item: object) -> Tool:
        if isinstance(item, Agent):
            return item.as_tool()
        if not isinstance(item, Tool):
            name = getattr(item, "__name__", repr(item))
            raise DefinitionError(f'Agent "{self.name}" was given {name}, which is not a tool. Put @tool on it.')
        if item.unbound:
            raise DefinitionError(f'Tool "{item.name}" is a method. Give it as `an_instance.{item.name}`.')
        return item

    def bind(self, found: Iterable[Tool]) -> None:
        """Set the tools that the toolsets gave when the worker connected to them."""
        tools: dict[str, Tool] = {}
        for item in (*self._declared, *found):
            if item.name in tools:
                raise DefinitionError(
                    f'Agent "{self.name}" has two tools named "{item.name}". Rename one with @tool(name=...).'
                )
            tools[item.name] = item
        self.tools = tools
        self.changed()

    def as_tool(self, name: str | None = None, description: str | None = None, approval: ApprovalRule = False) -> Tool:
        """This agent as another's tool. It runs in the caller's session, so its asks and spans are there.

        Args:
            name: The tool's name. Default: the agent's.
            description: What the calling model is told of it. Default: the agent's.
            approval: As for `tool`.
        """

        def delegate(request: str) -> None:
            raise DefinitionError(f'Agent "{self.name}" runs only inside a session.')

        made = tool(
            name=name or self.name,
            description=description or self.description or f"Hand a request to the {self.name} agent.",
            approval=approval,
            idempotent=True,
        )(delegate)
        return dataclasses.replace(made, agent=self)

    @cached_property
    def output_schema(self) -> dict[str, Any] | None:
        return plain(self.output.model_json_schema()) if self.output else None

    def _uses(self) -> Iterator[Program]:
        return (item.agent for item in self.tools.values() if item.agent)

    def team(self) -> list[Program]:
        team: list[Program] = [self]
        for member in team:
            team += [other for other in getattr(member, "handoffs", ()) if other not in team]
        return team

    def _describe(self, short: bool) -> Definition:
        return Definition(
            name=self.name,
            kind="agent",
            model=self.model.name,
            instructions=self.instructions if isinstance(self.instructions, str) else _label(self.instructions),
            settings={k: _setting(v) for k, v in self.model.settings.items() if k not in _UNRECORDED},
            tools=[item.short_spec if short else item.spec for item in self.tools.values()],
            output=self.output_schema,
            handoffs=[other.name for other in self.handoffs],
        ).model_copy(update={option: found.name for option, found in self.guards.items()})


def agents_in(programs: Iterable[Program]) -> list[Agent]:
    """Those among the programs, and those that they use."""
    everything = (found for program in programs for found in (program, *program.agents.values()))
    return list(dict.fromkeys(found for found in everything if isinstance(found, Agent)))


async def connect_toolsets(stack: AsyncExitStack, programs: Collection[Program]) -> None:
    """Give every agent its toolsets' tools, which work for as long as the stack is open."""
    connected = {}
    for agent in (found for found in agents_in(programs) if found.toolsets):
        for toolset in agent.toolsets:
            if id(toolset) not in connected:
                connected[id(toolset)] = await stack.enter_async_context(toolset.connect())
        agent.bind(found for toolset in agent.toolsets for found in connected[id(toolset)])
    for program in programs:
        program.changed()


def _setting(value: object) -> Any:
    try:
        return plain(value)
    except ValueError:
        return type(value).__name__


def _label(function: Callable[..., Any]) -> str:
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):
        source = ""
    return f"<{getattr(function, '__name__', type(function).__name__)} {fingerprint(source)[:8]}>"
