"""An agent of the OpenAI Agents SDK as a hosted program."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import agents
from agents import Agent, FunctionTool, ModelBehaviorError, ModelRefusalError, RunConfig, RunHooks, Runner, RunResult
from agents.run import DEFAULT_MAX_TURNS
from agents.run_internal.turn_preparation import validate_run_hooks

from threadline.errors import DefinitionError
from threadline.hosts.openai_agents import items, offers, seams, servers, survey
from threadline.hosts.openai_agents.contexts import Contexts
from threadline.hosts.openai_agents.places import Place, at
from threadline.hosts.openai_agents.saved import LAST_AGENT, TRIPWIRE, Progress, Saved
from threadline.hosts.openai_agents.tools import fatal_cause
from threadline.hosts.openai_agents.turn import Turn
from threadline.journal.records import Message
from threadline.journal.values import as_text, plain
from threadline.logic.programs.adapter import Adapter, Answer, Description, Paused, Run, Savepoint

REFUSAL = "I can't help with that."

_TRIPWIRES: dict[type[Exception], str] = {
    agents.InputGuardrailTripwireTriggered: "input",
    agents.OutputGuardrailTripwireTriggered: "output",
    agents.ToolInputGuardrailTripwireTriggered: "tool_input",
    agents.ToolOutputGuardrailTripwireTriggered: "tool_output",
}


def adapt(
    name: str,
    agent: object,
    *,
    context: Any = None,
    unsaved: Iterable[str] = (),
    run_config: RunConfig | dict[str, Any] | None = None,
    hooks: RunHooks[Any] | None = None,
    max_turns: int | None = DEFAULT_MAX_TURNS,
    error_handlers: Any = None,
    on_tripwire: str | Callable[[Any], Any] = REFUSAL,
    stream: bool = True,
) -> Adapter:
    """docs/openai-agents.md describes the options."""
    if not isinstance(agent, Agent):
        raise DefinitionError(f'host("{name}", ...) takes an Agent of the SDK, not a {type(agent).__name__}.')
    if max_turns is not None and (type(max_turns) is not int or max_turns < 1):
        raise DefinitionError(f'`max_turns` of "{name}" must be a whole number above zero or None, not {max_turns!r}.')
    if not (isinstance(on_tripwire, str) or callable(on_tripwire)):
        raise DefinitionError(f'`on_tripwire` of "{name}" must be a reply, or a function from the exception to one.')
    config: RunConfig | dict[str, Any]
    try:
        validate_run_hooks(hooks)
        if isinstance(run_config, RunConfig):
            config = checked = dataclasses.replace(run_config, tracing_disabled=True)
        else:  # left a dict, so that each run has a model provider of its own and closes it
            checked = RunConfig(**(config := {**(run_config or {}), "tracing_disabled": True}))
    except (TypeError, ValueError) as error:
        raise DefinitionError(f'The `hooks` or `run_config` of "{name}" can\'t be used: {error}') from None
    survey.check_config(checked)
    seams.install()
    options = {"run_config": config, "hooks": hooks, "max_turns": max_turns, "error_handlers": error_handlers}
    return AgentsAdapter(name, agent, Contexts(name, context, unsaved), options, checked.model, on_tripwire, stream)


@dataclasses.dataclass(frozen=True, eq=False)
class AgentsAdapter:
    framework: ClassVar[str] = "openai-agents"

    name: str
    agent: Agent[Any]
    contexts: Contexts
    options: dict[str, Any]  # for `Runner.run`
    model: Any  # that overrides every agent's
    on_tripwire: str | Callable[[Any], Any]
    stream: bool

    def describe(self) -> Description:
        survey.speakers(self.agent)
        return Description(
            converses=True,
            tools=list(survey.found_tools(self.agent)),
            fields={**self.contexts.declared(), LAST_AGENT: "str", TRIPWIRE: "dict | None"},
            model=survey.model_name(self.model or self.agent.model),
            instructions=survey.instructions(self.agent),
        )

    def check_input(self, input: Mapping[str, Any]) -> None:
        if input:
            raise ValueError("it takes messages, and no input. Use `send`")

    def edit(self, saved: Any, messages: Sequence[Message] | None, values: Mapping[str, Any]) -> Savepoint:
        state, values = Saved.load(saved), dict(values)
        agent = values.pop(LAST_AGENT, state.agent) or self.agent.name
        if values.pop(TRIPWIRE, state.tripwire) != state.tripwire:
            raise ValueError(f"`{TRIPWIRE}` says how the last turn ended, and can't be changed")
        known = survey.speakers(self.agent)
        if agent != state.agent and not (isinstance(agent, str) and agent in known):
            raise ValueError(f"there is no agent {agent!r}. There are: {', '.join(known)}")
        called = state.turn.called if state.turn and not state.turn.ended and agent != state.agent else []
        if called and (lacking := offers.lacks(known[agent], known.get(state.agent or ""), called)):
            raise ValueError(
                f'the turn is in the middle of a reply that calls {", ".join(lacking)}, which "{agent}" lacks. '
                "Let those calls end, or cancel the turn"
            )
        state.context = self.contexts.edited(state.context, values)
        conversation = state.conversation
        is_rewritten = messages is not None and list(messages) != items.as_conversation(conversation)
        if is_rewritten or agent != state.agent:
            state.rewrite(items.replaced(conversation, messages or ()) if is_rewritten else conversation, agent)
        elif state.turn and values:
            state.turn.contexts.append(state.context)
        return state.savepoint()

    async def advance(self, run: Run) -> Answer | None:
        saved = Saved.load(run.saved)
        if run.imported:
            saved.agent = saved.agent or self.agent.name
            await run.save(saved.savepoint())
            return Answer()
        progress = self._begin(saved, run) if run.begins or saved.turn is None else saved.turn
        turn, everyone = Turn(run, saved, progress, self.contexts, self.stream), survey.everyone(self.agent)
        turn.servers += [server for agent in everyone for server in agent.mcp_servers]
        turn.tools |= {t.qualified_name: t for agent in everyone for t in agent.tools if isinstance(t, FunctionTool)}
        try:
            async with servers.connected(turn.servers):
                result = await self._run(turn)
        except Paused:
            await turn.save()
            raise
        except Exception as error:
            if kind := next((kind for cls, kind in _TRIPWIRES.items() if isinstance(error, cls)), None):
                return await self._refuse(turn, kind, error)
            if turn.unused_reply and isinstance(error, ModelBehaviorError | ModelRefusalError):
                # Or `resume` would only replay it.
                last = str(turn.rounds - 1)
                progress.discarded[last] = progress.discarded.get(last, 0) + 1
                progress.called = []
            await turn.save()
            if cause := fatal_cause(error):
                raise cause from None
            raise
        answer = self._answer(result)
        await turn.finish(result.last_agent.name)
        return answer

    def _begin(self, saved: Saved, run: Run) -> Progress:
        history, input = saved.conversation, items.as_items(run.messages)
        attached = plain(run.context)
        saved.context = self.contexts.renewed(saved.context, saved.attached, attached)
        saved.items, saved.agent = history + input, saved.agent or self.agent.name
        saved.attached, saved.tripwire = attached, None
        saved.turn = Progress(saved.agent, len(history), input, [saved.context])
        return saved.turn

    async def _run(self, turn: Turn) -> RunResult:
        speakers = survey.speakers(self.agent)
        if (agent := speakers.get(turn.progress.agent)) is None:
            raise DefinitionError(
                f'The conversation is with "{turn.progress.agent}", which no handoff of "{self.name}" leads to. '
                f"Deploy it again, or edit the session's `{LAST_AGENT}` to one of: {', '.join(speakers)}."
            )
        turn.end_round()
        with at(Place(turn, "")):
            return await Runner.run(
                agent, plain(turn.progress.input), context=turn.context, session=turn, **self.options
            )

    def _answer(self, result: RunResult) -> Answer:
        if result.interruptions:
            names = ", ".join(str(item.name) for item in result.interruptions)
            raise DefinitionError(f'"{self.name}" waits for an approval that threadline can\'t ask for: {names}.')
        output = result.final_output
        if isinstance(output, str):
            return Answer(reply=plain(output))
        try:
            output = plain(output)
        except ValueError as error:
            raise DefinitionError(f'The output of "{result.last_agent.name}" can\'t be saved: {error}') from None
        # After `stop_on_first_tool` the last message is a tool's, and is written for the model.
        is_from_tool = any(isinstance(item, agents.ToolCallOutputItem) for item in result.new_items[-1:])
        return Answer(reply=as_text(output) if is_from_tool else None, output=output)

    async def _refuse(self, turn: Turn, kind: str, error: Any) -> Answer:
        """A tripwire is an answer and no fault, since it would only trip again after `resume`."""
        result = getattr(error, "guardrail_result", error)
        info = repr(result.output.output_info)
        with suppress(ValueError):
            info = plain(result.output.output_info)
        reply = self.on_tripwire if isinstance(self.on_tripwire, str) else self.on_tripwire(error)
        reply = await reply if inspect.isawaitable(reply) else reply
        if not isinstance(reply, str):
            raise DefinitionError(f'`on_tripwire` of "{self.name}" must return text, not {type(reply).__name__}.')
        agent = error.run_data.last_agent.name if error.run_data else turn.saved.agent
        await turn.finish(agent, {"kind": kind, "guardrail": result.guardrail.get_name(), "info": info})
        return Answer(reply=reply, blocked=True)
