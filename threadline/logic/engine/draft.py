"""The checkpoint that is being decided."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from shlex import quote
from typing import Any, Self

from threadline.errors import Refused, ThreadlineError, explain
from threadline.journal import changes, entries as e, formats
from threadline.journal.kinds import StepKind
from threadline.journal.records import Approvers, OpenAsk
from threadline.journal.values import clean, dumps
from threadline.logic.engine.watch import Abandoned, watched
from threadline.logic.frames import Frame
from threadline.logic.programs import arguments, spelling
from threadline.logic.programs.agent import Agent
from threadline.logic.programs.graph import Graph, GraphStep
from threadline.logic.programs.guards import Guard
from threadline.logic.programs.hosted import Hosted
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
    _frame: Frame | None = field(default=None, kw_only=True)

    @property
    def frame(self) -> Frame:
        """The one that `graph`, and the entries of a draft, are about."""
        return self._frame or self.state

    def inside(self, frame: Frame | str) -> Self:
        found = self.state.frame(frame) if isinstance(frame, str) else frame
        return self if found is self.frame else replace(self, _frame=found)

    def around(self, step: Step) -> Self:
        """In the frame whose graph declares a step. For an undo, as the step that it undoes left that."""
        return self.inside(self.state.undos[step.planned.undoes].frame if step.planned.undoes else step.frame)

    @property
    def program(self) -> Program:
        if self.found is None or self.found.kind != self.state.kind:
            raise Stop(f'This worker has no {self.state.kind} named "{self.state.program}".')
        return self.found

    @property
    def graph(self) -> Graph[Any]:
        name = self.frame.graph
        graph = self.program.parts.get(name) if name else self.program
        if not isinstance(graph, Graph):
            raise Stop(f'"{self.program.name}" no longer uses the graph "{name}", which is in the middle of its work.')
        return graph

    @property
    def hosted(self) -> Hosted:
        program, framework = self.program, self.state.hosting.framework
        if not isinstance(program, Hosted):
            raise Stop(f'"{program.name}" was hosted when this turn began, and is not now.')
        if self.state.fields is not None or framework not in (None, program.adapter.framework):
            raise Stop(
                f'"{program.name}" is hosted on {program.adapter.framework} now, '
                f"which can't read the state that {framework or 'its graph'} saved."
            )
        return program

    def agent(self, name: str | None) -> Agent:
        program = self.program
        agent = program if name in (None, program.name) else program.agents.get(name or "")
        if not isinstance(agent, Agent) and name == self.state.agent:
            session, own = quote(self.state.session), {"agent": program.name}
            raise Stop(
                f'"{program.name}" no longer hands off to "{name}", which has the conversation. To give that to '
                f"another agent, cancel the turn, and then: threadline edit {session} --set {quote(dumps(own))}"
            )
        if not isinstance(agent, Agent):
            raise Stop(f'"{program.name}" no longer uses the agent "{name}", which is in the middle of its work.')
        return agent

    def guards(self, option: str, *threads: str) -> list[Guard]:
        """That of the agent which a thread began with, and then that of the one which has it now."""
        found = (self.agent(name).guards.get(option) for id in threads for name in self.state.threads[id].checked_by)
        guards = list(filter(None, found))
        return [guard for index, guard in enumerate(guards) if guard not in guards[:index]]

    def model(self, step: Step) -> Model:
        agent = self.agent(step.planned.agent)
        return agent.fallback if step.fallback and agent.fallback else agent.model

    def tool(self, step: Step) -> Tool:
        if step.traits.inline:
            return self.hosted.tool(step.name)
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
        return self.tool(step) if step.traits.calls_tool else self.step_of(step)

    def step_of(self, step: Step) -> GraphStep:
        """For a graph's step, an item or an undo."""
        declared = self.around(step).graph_step(step.name)
        if step.traits.undoes:
            if declared.undo is None:
                raise Stop(f'Step "{step.name}" no longer has its undo, which is due to run.')
            return declared.undo
        if step.kind != (declared.item_kind if step.planned.map and declared.over else declared.kind):
            raise Stop(f'Step "{step.name}" has become another kind of step in the middle of its work.')
        return declared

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
    plans_items: bool = True
    entries: list[e.Entry] = field(default_factory=list)
    unfitted: set[str] = field(default_factory=set)  # frames whose values should be checked against their model again
    stirred: dict[str, None] = field(default_factory=dict)  # the frames and threads that may have something to do
    stopped_by: str | None = None  # why this checkpoint fails the session, without the advice
    streamed: dict[str, str] = field(default_factory=dict)  # as in `Signal`

    def emit(self, entry: e.Entry) -> None:
        if isinstance(entry, e.Framed) and self.frame.owner:
            entry = entry.model_copy(update={"frame": self.frame.owner})
        entry = self._as_stored(entry)
        self.stirred.update(dict.fromkeys(self._concerned(entry)))
        self.state.apply(entry, self.now, self.run)
        self.entries.append(entry)

    def _concerned(self, entry: e.Entry) -> Iterable[str]:
        state, id = self.state, getattr(entry, "step", "")
        if isinstance(entry, e.Defined | e.Resumed | e.Forked | e.LimitsRaised):
            return (*state.frames, *state.threads)
        if isinstance(entry, e.Aborted):
            return (entry.scope,)
        if isinstance(entry, e.Asked):
            id = entry.ask.step or ""
        elif isinstance(entry, e.Decided) and not (id := state.waits.ask(entry.ask).step or ""):
            return (state.waits.open[entry.ask].frame,)
        step = state.steps.get(id)
        return (step.id, step.planned.parent) if step else ()

    def _as_stored(self, entry: e.Entry) -> e.Entry:
        if isinstance(entry, e.Finished) and entry.goto == [e.BRANCH_END] and self.format == 1:
            entry = entry.model_copy(update={"goto": self._first_branch_end(self.state.steps[entry.step])})
        if isinstance(entry, e.Finished) and entry.fields is not None:
            defined = self.state.defined_fields(self.state.steps[entry.step])
            if self.format < spelling.FORMAT or entry.fields == defined:
                entry = entry.model_copy(update={"fields": None})
        if self.format < changes.FORMAT or not isinstance(entry, e.Changed | e.Finished):
            return entry
        writes = isinstance(entry, e.Changed) or self.state.steps[entry.step].traits.returns_update
        return changes.shortened(entry, self.state.frame_of(entry).values) if writes else entry

    def _first_branch_end(self, step: Step) -> list[str] | None:
        """Format 1 can't end one branch. Use what it has, if that comes to the same, so that its workers can go on."""
        state, name = self.state, step.name
        if step.frame:
            return [e.BRANCH_END]
        if len(state.round) == 1 and not state.joins:
            return []
        followed = state.definition is None or any(name in spec.after for spec in state.definition.steps)
        return [e.BRANCH_END] if followed else None

    def emit_all(self, entries: Iterable[e.Entry]) -> None:
        for entry in entries:
            self.emit(entry)

    def later(self, seconds: float) -> datetime:
        return self.now + timedelta(seconds=seconds)

    def plan(self, kind: StepKind, name: str, **details: Any) -> None:
        self.emit(e.Planned(step=f"s{self.state.step_count + 1}", kind=kind, name=name, **details))

    def ask(
        self,
        *,
        within: float | None = None,
        exact: dict[str, Any] | None = None,
        approvers: Approvers | None = None,
        origin: str = e.MAIN,
        **details: Any,
    ) -> OpenAsk:
        """Open a wait, with a deadline `within` so many seconds. origin: the step that causes one of the session's."""
        state = self.state
        step = state.steps.get(details.get("step") or self.frame.owner)
        details.setdefault("place", (step and step.place) or None)
        ask = OpenAsk(id="", asked_at=self.now, **details)
        more: dict[str, Any] = {"id": f"a{state.ask_count + 1}" if ask.for_people else f"w{state.wait_count + 1}"}
        if within is not None:
            more["deadline"] = self.later(within)
            if ask.for_people and (hooked := self.hooked(ask)):
                lead = hooked.remind_before
                more["remind_at"] = self.later(within - (lead if lead and lead < within else within / 5))
        if approvers:
            more |= {"count": approvers.count, "roles": approvers.roles, "escalate_to": approvers.escalate_to}
            more["escalate_at"] = None if approvers.escalate_after is None else self.later(approvers.escalate_after)
        self.emit(e.Asked(ask=(ask := ask.model_copy(update=more)), exact=exact or {}))
        if ask.for_people and self.hooked(ask, origin):
            self.tell("opened", ask, origin)
        return ask

    def hooked(self, ask: OpenAsk, origin: str = e.MAIN) -> Program | None:
        """The first with an `on_ask` of: the agent that has the conversation, the graphs around the ask from the
        innermost, the session's program, and the inner programs that the ask comes from."""
        if self.found is None:
            return None
        frames = self.state.frames_around(self.state.steps[ask.step].frame if ask.step else self.frame.owner)
        names = [self.state.agent, *(frame.graph for frame in reversed(frames)), self.found.name]
        if self.format > 1:  # release 1.0 would call only the session's hook
            names += self._inner_programs(ask.step or origin)
        programs = (self.found if name == self.found.name else self.found.parts.get(name or "") for name in names)
        return next((program for program in programs if program and program.on_ask), None)

    def _inner_programs(self, id: str) -> Iterator[str | None]:
        """Those that a step runs or is inside, innermost first."""
        while step := self.state.steps.get(id):
            if thread := self.state.threads.get(id):
                yield from reversed(thread.checked_by)
            elif frame := self.state.frames.get(id):
                yield frame.graph
            id = step.planned.parent

    def tell(self, event: str, ask: OpenAsk, origin: str = e.MAIN) -> None:
        hooked = self.hooked(ask, origin)
        name = hooked.name if hooked and hooked is not self.found else None
        self.inside(e.MAIN).plan("notify", event, agent=name, arguments=ask.model_dump(mode="json"))


@contextmanager
def containing(draft: Draft, step: Step | None) -> Iterator[None]:
    """What would stop the session stops only this step, if it is an undo or part of a map's item."""
    try:
        yield
    except Stop as stop:
        if step is None or not (step.items or step.traits.undoes) or step.id not in draft.state.unfinished:
            raise
        give_up(draft, step, str(stop))


def give_up(draft: Draft, step: Step, error: str) -> None:
    draft.emit(e.GaveUp(step=step.id, error=clean(f"In {step.place}: {error}" if step.place else error)))
