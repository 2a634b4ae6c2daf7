"""A compiled graph behind the `Adapter` protocol. One step runs one of its supersteps.

`wrappers.py` lists where LangGraph's loop, its tasks, and LangChain's models and tools are taken hold of.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import merge_configs
from langgraph.pregel import Pregel
from pydantic import BaseModel

from threadline.errors import DefinitionError
from threadline.hosts.langgraph import cancelled, discovery, imported, questions, supersteps, wrappers
from threadline.hosts.langgraph.execution import Execution
from threadline.hosts.langgraph.frames import Frame, Waiting
from threadline.hosts.langgraph.messages import shown
from threadline.hosts.langgraph.notes import TOP
from threadline.hosts.langgraph.state import AnyGraph, State
from threadline.hosts.langgraph.store import MemoryStore
from threadline.journal.records import Message
from threadline.logic.programs.adapter import Adapter, Answer, Description, Paused, Run, Savepoint

_RESERVED = ("__", "thread_id", "checkpoint_", "run_id")  # how the keys of `configurable` begin that steer LangGraph


def adapt(
    name: str,
    agent: object,
    *,
    converses: bool | None = None,
    config: RunnableConfig | None = None,
    context: Mapping[str, Any] | None = None,
    stream: bool = True,
) -> Adapter:
    if not isinstance(agent, Pregel):
        advice = "Pass `graph.compile()`." if hasattr(agent, "compile") else "Pass a compiled graph or an @entrypoint."
        raise DefinitionError(f'host("{name}", ...) can\'t run a {type(agent).__name__}. {advice}')
    if reserved := [key for key in (config or {}).get("configurable", {}) if key.startswith(_RESERVED)]:
        raise DefinitionError(f'The config of "{name}" can\'t set `{reserved[0]}`. Each session is its own thread.')
    wrappers.install()
    return GraphAdapter(agent, State(name, agent, converses), config or {}, context or {}, stream)


class GraphAdapter:
    framework: ClassVar[str] = "langgraph"

    def __init__(
        self, graph: AnyGraph, state: State, config: RunnableConfig, context: Mapping[str, Any], streams: bool
    ) -> None:
        self._graph, self._state, self._context, self._streams = graph, state, context, streams
        self._config = merge_configs(graph.config, config)
        self._contents = discovery.Contents(graph)

    def describe(self) -> Description:
        kinds = {name: channel.ValueType for name, channel in self._state.fields.items()}
        return Description(
            self._state.converses,
            self._contents.found_tools(),
            discovery.steps(self._graph),
            {name: getattr(kind, "__name__", "Any") for name, kind in kinds.items()},
            self._contents.model,
            self._contents.instructions,
        )

    def check_input(self, input: Mapping[str, Any]) -> None:
        self._state.check_input(input)

    def edit(self, saved: Any, messages: Sequence[Message] | None, values: Mapping[str, Any]) -> Savepoint:
        return self._state.edit(saved, messages, values)

    async def advance(self, run: Run) -> Answer | None:
        execution = Execution(run, self._state, self._contents.tools, streams=self._streams)
        try:
            return await self._advance(execution)
        finally:
            execution.close()

    async def _advance(self, execution: Execution) -> Answer | None:
        run = execution.run
        if run.begins:
            cancelled.close_calls(execution, run.session)
        if await questions.ask_all(run, execution.notes):
            execution.notes.since.clear()  # as a resume does in LangGraph
            execution.is_changed = True
        if questions.is_waiting(execution.notes, TOP):
            raise Paused
        step = Frame(execution)
        try:
            with step.entered():
                await self._run_graph(execution)
        except (Paused, Waiting):
            step.pause()
        except Exception:
            await execution.end()
            if execution.is_changed and not run.begins and hasattr(execution.loop, "tasks"):
                await self._save(execution)  # so that the tasks which have finished don't run again
            if not execution.fault:
                raise
        await execution.end()
        if execution.fault:
            raise execution.fault
        loop = execution.loop
        assert loop
        if run.imported and not run.begins:
            imported.take_up(execution, loop)
        if execution.is_changed or not step.paused:
            await self._save(execution)
        if not loop.tasks and not step.paused:
            return Answer(output=self._output(loop.output))
        has_answer = await questions.ask_all(run, execution.notes)
        if not has_answer and (step.paused or any(not asked.answered for asked in execution.notes.questions.values())):
            raise Paused
        return None

    async def _run_graph(self, execution: Execution) -> None:
        run = execution.run
        replaced = {"checkpointer": execution, "store": MemoryStore(run, self._graph.store), "config": None}
        graph = self._graph.copy(replaced | {"auto_validate": False})
        attached = {key: value for key, value in run.context.items() if not key.startswith(_RESERVED)}
        configurable = attached | self._config.get("configurable", {}) | {"thread_id": run.session}
        config: RunnableConfig = {**self._config, "configurable": configurable}
        input = self._state.input(run.input, run.messages, execution, execution.top) if run.begins else None
        async for _ in graph.astream(
            input, config, context=self._runtime_context(run), stream_mode=[], durability="sync"
        ):
            pass

    def _runtime_context(self, run: Run) -> Any:
        given, schema = {**run.context, **self._context}, self._graph.context_schema
        if schema and dataclasses.is_dataclass(schema):
            names = {field.name for field in dataclasses.fields(schema) if field.init}
            given = {name: value for name, value in given.items() if name in names}
        elif schema and issubclass(schema, BaseModel):
            if schema.model_config.get("extra") == "forbid":
                given = {name: value for name, value in given.items() if name in schema.model_fields}
        else:
            return given or None
        try:
            return schema(**given)
        except (TypeError, ValueError) as error:
            if not given:
                return None  # as when it is invoked with no context
            raise DefinitionError(f"The session's context doesn't make a {schema.__name__}: {error}") from None

    async def _save(self, execution: Execution) -> None:
        loop = execution.loop
        assert loop
        is_between = execution.has_moved and loop.checkpoint_metadata["source"] == "loop"
        if is_between:
            execution.notes = execution.notes.moved_on(loop.step)
            execution.notes.untracked = supersteps.untracked(loop) if loop.tasks else {}
        execution.notes.next = sorted({task.name for task in loop.tasks.values() if task.path[-1] is not True})
        await execution.save(self._state.view(loop.channels) if is_between else None)

    def _output(self, output: Any) -> Any:
        if not self._state.converses:
            return shown(output)
        return shown(output.get("structured_response")) if isinstance(output, dict) else None
