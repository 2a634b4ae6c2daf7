"""The checkpoint that is being decided."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from threadline.errors import Refused, ThreadlineError, explain
from threadline.journal import changes, entries as e, formats
from threadline.journal.kinds import StepKind
from threadline.journal.records import OpenAsk
from threadline.logic.engine.watch import Abandoned, watched
from threadline.logic.programs import arguments, spelling
from threadline.logic.programs.agent import Agent
from threadline.logic.programs.graph import Graph, GraphStep
from threadline.logic.programs.options import Model
from threadline.logic.programs.program import Program
from threadline.logic.programs.signature import Fixed
from threadline.logic.programs.tool import Tool
from threadline.logic.state import State
from threadline.logic.step import Step

MAX_PARALLEL = 50  # attempts of one session at a time, unless the worker says otherwise


class Stop(ThreadlineError):
    """The session can't follow today's code. It is `failed` until `resume`."""


@contextmanager
def user_code(what: str) -> Iterator[None]:
    try:
        with watched(what):
            yield
    except (Stop, Abandoned):
        raise
    except BaseException as error:
        raise Stop(f"{what}: {explain(error).rstrip('.')}.") from error


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Whatever goes wrong in checking what a person sent is a refusal, and leaves the session as it was."""
    try:
        with watched(what):
            yield
    except Abandoned:
        raise
    except BaseException as error:
        raise Refused(f"{what}: {explain(error).rstrip('.')}.") from None


@dataclass
class Code:
    """Today's code for a session's program, which a deploy may have changed or removed."""

    state: State
    found: Program | None
    format: int = field(default_factory=formats.latest, kw_only=True)  # the highest that every live worker reads

    @property
    def program(self) -> Program:
        if self.found is None or self.found.kind != self.state.kind:
            raise Stop(f'This worker has no {self.state.kind} named "{self.state.program}".')
        return self.found

    @property
    def graph(self) -> Graph[Any]:
        assert isinstance(self.program, Graph)
        return self.program

    def agent(self, name: str | None) -> Agent:
        program = self.program
        agent = program if name in (None, program.name) else program.agents.get(name or "")
        if not isinstance(agent, Agent):
            raise Stop(f'"{program.name}" no longer uses the agent "{name}", which is in the middle of its work.')
        return agent

    def model(self, step: Step) -> Model:
        agent = self.agent(step.planned.agent)
        return agent.fallback if step.fallback and agent.fallback else agent.model

    def tool(self, step: Step) -> Tool:
        agent = self.agent(step.planned.agent)
        tool = agent.tools.get(step.name)
        if tool is None or (tool.agent is not None) != step.traits.opens_thread:
            raise Stop(f'Agent "{agent.name}" no longer has the tool "{step.name}", which is due to run.')
        return tool

    def arguments(self, step: Step) -> dict[str, Any]:
        tool = self.tool(step)
        with user_code(f'Tool "{step.name}" no longer takes the arguments that it is due to run with'):
            return arguments.parse(tool, Fixed(step.arguments or {}, step.exact))

    def declaration(self, step: Step) -> Tool | GraphStep:
        """For a step that runs a function."""
        return self.tool(step) if step.traits.calls_tool else self.graph_step(step.name)

    def graph_step(self, name: str) -> GraphStep:
        if name not in self.graph.steps:
            raise Stop(f'Graph "{self.graph.name}" no longer has the step "{name}", which this session needs next.')
        return self.graph.steps[name]


@dataclass
class Draft(Code):
    """Each entry is applied as it is written, so that every decision sees the state that readers will."""

    now: datetime
    run: str
    max_parallel: int = MAX_PARALLEL
    entries: list[e.Entry] = field(default_factory=list)
    fitted: bool = True  # False where a graph's values should be checked against its model again
    stopped_by: str | None = None  # why this checkpoint fails the session, without the advice

    def emit(self, entry: e.Entry) -> None:
        entry = self._as_stored(entry)
        self.state.apply(entry, self.now, self.run)
        self.entries.append(entry)

    def _as_stored(self, entry: e.Entry) -> e.Entry:
        if isinstance(entry, e.Finished) and entry.goto == [e.BRANCH_END] and self.format == 1:
            entry = entry.model_copy(update={"goto": self._first_branch_end(self.state.steps[entry.step].name)})
        if isinstance(entry, e.Finished) and entry.fields is not None:
            defined = self.state.definition and self.state.definition.fields
            if self.format < spelling.FORMAT or entry.fields == defined:
                entry = entry.model_copy(update={"fields": None})
        if self.format < changes.FORMAT or not isinstance(entry, e.Changed | e.Finished):
            return entry
        writes = isinstance(entry, e.Changed) or self.state.steps[entry.step].traits.returns_update
        return changes.shortened(entry, self.state.values) if writes else entry

    def _first_branch_end(self, name: str) -> list[str] | None:
        """Format 1 can't end one branch. Use what it has, if that comes to the same, so that its workers can go on."""
        state = self.state
        if len(state.round) == 1 and not state.joins:
            return []
        followed = state.definition is None or any(name in step.after for step in state.definition.steps)
        return [e.BRANCH_END] if followed else None

    def emit_all(self, entries: Iterable[e.Entry]) -> None:
        for entry in entries:
            self.emit(entry)

    def later(self, seconds: float) -> datetime:
        return self.now + timedelta(seconds=seconds)

    def plan(self, kind: StepKind, name: str, **details: Any) -> None:
        self.emit(e.Planned(step=f"s{self.state.step_count + 1}", kind=kind, name=name, **details))

    def ask(self, *, within: float | None = None, exact: dict[str, Any] | None = None, **details: Any) -> None:
        """Open an ask, with a deadline `within` so many seconds."""
        hooked = self.found is not None and self.found.on_ask is not None
        if within is not None:
            details["deadline"] = self.later(within)
            if hooked:
                lead = self.program.remind_before
                details["remind_at"] = self.later(within - (lead if lead and lead < within else within / 5))
        ask = OpenAsk(id=f"a{self.state.ask_count + 1}", asked_at=self.now, **details)
        self.emit(e.Asked(ask=ask, exact=exact or {}))
        if hooked:
            self.plan("notify", "opened", arguments=ask.model_dump(mode="json"))
