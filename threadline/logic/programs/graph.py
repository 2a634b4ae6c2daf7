"""`Graph`: steps over typed state."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Never, TypeVar, get_origin

from threadline.errors import DefinitionError
from threadline.journal.kinds import StepKind
from threadline.journal.records import Definition, StepSpec
from threadline.logic.programs import functions
from threadline.logic.programs.agent import Agent
from threadline.logic.programs.options import Duration, Hook, Limits, Retry, as_retry, check_name, seconds
from threadline.logic.programs.places import check_queue
from threadline.logic.programs.program import Invariant, Program
from threadline.logic.programs.returns import NO_DEFAULT as NO_DEFAULT, Ask as Ask, Goto as Goto, StepRef as StepRef
from threadline.logic.programs.shape import Shape
from threadline.logic.programs.tool import Tool
from threadline.logic.typed import hints, states

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., Any])
Migration = Callable[[dict[str, Any]], Mapping[str, Any] | None]
"""A function from the saved state, as a dict, to that for today's model, or to None if it changed the dict."""


@dataclass(frozen=True)
class GraphStep:
    """One of a graph's `steps`. `Graph.step` and its siblings make them, and describe the options.

    Attributes:
        name: Its name.
        function: Its function. For an agent or a graph, the one that gives its prompt or input.
        after: The steps that it follows.
        goes_to: The steps that it may `Goto`.
        start: Whether the graph starts here.
        takes_context: Whether the function takes `ctx`.
        idempotent: Whether an attempt that was cut off may be retried unasked.
        retry: How often it is tried.
        timeout: For each attempt, in seconds.
        agent: The agent that it runs.
        into: The field that takes its result.
        task_queue: Where it runs, if not on the session's task queue.
        graph: The graph that it runs.
        over: For a map, the function that gives the list.
        concurrency: For a map, how many items are at work at once.
        undo: Its undo.
        on_error: The step to go to when its attempts are used up.
    """

    name: str
    function: Callable[..., Any]
    after: list[str]
    goes_to: list[str]
    start: bool
    takes_context: bool = False
    idempotent: bool = True
    retry: Retry = Retry()  # noqa: RUF009
    timeout: float = 600.0
    agent: Agent | None = None
    into: str | None = None
    task_queue: str | None = None
    graph: "Graph[Any] | None" = None
    over: Callable[[Any], Any] | None = None
    concurrency: int = 1
    undo: "GraphStep | None" = None
    on_error: str | None = None

    @property
    def kind(self) -> StepKind:
        return "map" if self.over else "agent" if self.agent else "subgraph" if self.graph else "graph"

    @property
    def item_kind(self) -> StepKind:
        return "agent" if self.agent else "subgraph" if self.graph else "item"

    @property
    def leads_to(self) -> list[str]:
        """Besides the steps that come after it."""
        return [*self.goes_to, *filter(None, [self.on_error])]


class Graph(Program, Generic[S]):
    """Steps over a typed state.

    Args:
        name: 1 to 64 letters, digits, "_" and "-". Sessions find their program by it.
        state: A pydantic model, a TypedDict or a dataclass. A field's reducer is given as
            `Annotated[list[str], operator.add]`.
        migrate: Gets the saved state as a dict when the model's fields have changed, and returns the new one.
        limits: The steps, tokens and cost at which a session pauses for a person.
        on_ask: As for `Agent`.
        remind_before: As for `Agent`.
        invariants: As for `Agent`.
        batch: As for `Agent`.

    Attributes:
        steps: Each `GraphStep`, by name.
    """

    kind = "graph"

    def __init__(
        self,
        name: str,
        state: type[S],
        *,
        migrate: Migration | None = None,
        limits: Limits | None = None,
        on_ask: Hook | None = None,
        remind_before: Duration | None = None,
        invariants: Sequence[Invariant] = (),
        batch: bool = False,
    ) -> None:
        super().__init__(name, limits, on_ask, remind_before, invariants, batch)
        if not states.is_state(state):
            raise DefinitionError(
                f'The state of graph "{name}" must be a pydantic model, a TypedDict or a dataclass, not {state!r}.'
            )
        self.shape = Shape(state)
        self.migrate = migrate
        self.steps: dict[str, GraphStep] = {}
        self._implied_starts: list[str] = []

    def step(
        self,
        *misplaced: Never,
        after: StepRef | Sequence[StepRef] = (),
        goes_to: StepRef | Sequence[StepRef] = (),
        start: bool | None = None,
        name: str | None = None,
        idempotent: bool = True,
        retry: Retry | int = 3,
        timeout: Duration = 600.0,
        task_queue: str | None = None,
        undo: Callable[..., Any] | None = None,
        on_error: StepRef | None = None,
    ) -> Callable[[F], F]:
        """A decorator that adds a function of `(state)` or `(state, ctx)`, async or not.

        The function returns a dict of updates, None, a `Goto`, an `Ask`, a `Wait`, a `Sleep` or an `Abort`.

        Args:
            after: The step that this one follows. A list joins. With none, the graph starts here.
            goes_to: All the steps that it may `Goto`, for joins, the checks and the diagram.
            start: False for a step with no `after` that only a `Goto` reaches.
            name: The step's name. Default: the function's.
            idempotent: Whether an attempt that failed or was cut off may be retried. If not, a person is asked what
                happened.
            retry: A `Retry`, or a number of attempts.
            timeout: For each attempt.
            task_queue: Run it on that queue's workers, which need this graph too.
            undo: A function like a step's, which runs if the step has finished and the run is then cancelled or
                aborted.
            on_error: The step to go to when its attempts are used up, instead of failing the session.
        """

        if misplaced:
            raise DefinitionError(f"Write @{self.name}.step() with its brackets, and give its options by name.")

        def add(function: F) -> F:
            named = check_name("a step", name or functions.name_of(function))
            step = self._function_step(named, function, idempotent, retry, timeout, task_queue)
            if undo is not None:
                if not callable(undo):
                    raise DefinitionError(f'`undo` of step "{named}" must be a function, not {undo!r}.')
                patient = replace(step.retry, attempts=max(step.retry.attempts, Retry.attempts))
                back = self._function_step(functions.name_of(undo), undo, True, patient, timeout, task_queue)
                step = replace(step, undo=back)
            handler = None if on_error is None else self.names([on_error])[0]
            self._add(replace(step, goes_to=self.names(goes_to), on_error=handler), after, start)
            return function

        return add

    @staticmethod
    def _function_step(
        name: str,
        function: Callable[..., Any],
        idempotent: bool,
        retry: Retry | int,
        timeout: Duration,
        task_queue: str | None,
        first: str = "state",
    ) -> GraphStep:
        if functions.yields(function):
            raise DefinitionError(f'Step "{name}" is a generator. It must return its update.')
        return GraphStep(
            *(name, function, [], [], False),
            takes_context=_takes_context(name, function, first),
            idempotent=idempotent,
            retry=as_retry(retry),
            timeout=seconds("timeout", timeout),
            task_queue=check_queue(task_queue),
        )

    def agent(
        self,
        agent: Agent,
        *,
        prompt: Callable[[S], str],
        into: str,
        after: StepRef | Sequence[StepRef] = (),
        start: bool | None = None,
        name: str | None = None,
    ) -> str:
        """Add an agent as a step, and return the step's name.

        Args:
            agent: The agent.
            prompt: A function of the state that gives the agent's message.
            into: The field that takes its answer.
            after: As in `step`.
            start: As in `step`.
            name: The step's name. Default: the agent's.
        """
        if not isinstance(agent, Agent):
            raise DefinitionError(f"{self.name}.agent takes an Agent, not {agent!r:.80}.")
        if into not in self.shape.fields:
            raise DefinitionError(f'Agent "{agent.name}" writes to "{into}", which graph "{self.name}" lacks.')
        named = check_name("a step", name or agent.name)
        return self._add(GraphStep(named, prompt, [], [], False, agent=agent, into=into), after, start)

    def subgraph(
        self,
        graph: "Graph[Any]",
        *,
        input: Callable[[S], Any],
        into: str | None = None,
        after: StepRef | Sequence[StepRef] = (),
        start: bool | None = None,
        name: str | None = None,
    ) -> str:
        """Add a graph as a step, and return the step's name.

        Args:
            graph: The inner graph.
            input: A function of this graph's state, which gives a dict or an instance of that graph's.
            into: The field that takes its last state.
            after: As in `step`.
            start: As in `step`.
            name: The step's name. Default: the inner graph's.
        """
        if not isinstance(graph, Graph):
            raise DefinitionError(f"{self.name}.subgraph takes a Graph, not {graph!r}.")
        named = check_name("a step", name or graph.name)
        step = GraphStep(named, _plain_function(named, "input", input), [], [], False, graph=graph, into=into)
        return self._add(step, after, start)

    def map(
        self,
        each: "Callable[..., Any] | Agent | Graph[Any]",
        *,
        over: Callable[[S], Sequence[Any]],
        into: str | None = None,
        concurrency: int = 20,
        input: Callable[[Any], Any] | None = None,
        after: StepRef | Sequence[StepRef] = (),
        start: bool | None = None,
        name: str | None = None,
        idempotent: bool = True,
        retry: Retry | int = 3,
        timeout: Duration = 600.0,
        task_queue: str | None = None,
    ) -> str:
        """Add a step that runs something for each item of a list, and return the step's name.

        Args:
            each: A function of `(item)` or `(item, ctx)`, an agent or a graph.
            over: A function of the state that gives the list.
            into: The field for the results, in the items' order. A graph's result is its last state.
            concurrency: How many items are at work at once. One that waits or has failed doesn't count.
            input: A function of an item that gives the agent's prompt or the graph's input. Default: the item.
            after: As in `step`.
            start: As in `step`.
            name: The step's name. Default: that of `each`.
            idempotent: For a function, as in `step`.
            retry: For a function, as in `step`.
            timeout: For a function, as in `step`.
            task_queue: For a function, as in `step`.
        """
        if isinstance(each, Tool) or not (callable(each) or isinstance(each, Agent | Graph)):
            raise DefinitionError(f"{self.name}.map takes a function, an Agent or a Graph, not {each!r:.80}.")
        named = check_name("a step", name or (each.name if isinstance(each, Program) else functions.name_of(each)))
        if type(concurrency) is not int or concurrency < 1:
            raise DefinitionError(f'`concurrency` of map "{named}" must be a whole number, at least 1.')
        if not isinstance(each, Agent | Graph):
            if input is not None:
                raise DefinitionError(f'Map "{named}" runs a function, which gets the item itself. Take out `input`.')
            step = self._function_step(named, each, idempotent, retry, timeout, task_queue, "item")
        elif (idempotent, retry, timeout, task_queue) != (True, 3, 600.0, None):
            raise DefinitionError(f'Map "{named}" takes no options of a step. Give them to the parts of "{each.name}".')
        else:
            step = GraphStep(named, _plain_function(named, "input", input or _itself), [], [], False)
            step = replace(step, agent=each) if isinstance(each, Agent) else replace(step, graph=each)
        hint = hints.split(hints.members(self.shape.declared).get(into or ""))[0]
        if (get_origin(hint) or hint) in (int, float, str, bool, dict) and into not in self.shape.reducers:
            raise DefinitionError(f'Map "{named}" writes a list, which the field "{into}" can\'t hold.')
        step = replace(step, over=_plain_function(named, "over", over), into=into, concurrency=concurrency)
        return self._add(step, after, start)

    def _add(self, step: GraphStep, after: StepRef | Sequence[StepRef], start: bool | None) -> str:
        if step.name in self.steps:
            raise DefinitionError(f'Graph "{self.name}" has two steps named "{step.name}". Give one a `name`.')
        if step.into is not None and step.into not in self.shape.fields:
            raise DefinitionError(f'Step "{step.name}" writes to "{step.into}", which graph "{self.name}" lacks.')
        follows = self.names(after)
        self.steps[step.name] = replace(step, after=follows, start=bool(start))
        self._implied_starts += [step.name] * (start is None and not follows)
        self._find_starts()
        self.changed()
        return step.name

    def _find_starts(self) -> None:
        """A step with no `after` is a start, unless it is there for an `on_error` and the graph has another."""
        handlers = {step.on_error for step in self.steps.values()}
        others = any(step.start for name, step in self.steps.items() if name not in self._implied_starts)
        starts = [name for name in self._implied_starts if name not in handlers]
        for name in self._implied_starts:
            is_start = name in starts if starts or others else name == self._implied_starts[0]
            if self.steps[name].start != is_start:
                self.steps[name] = replace(self.steps[name], start=is_start)

    def names(self, steps: StepRef | Sequence[StepRef]) -> list[str]:
        """A name may be of a step that is declared later. A function must be a step already."""
        listed = [steps] if isinstance(steps, str) or callable(steps) else steps
        return list(dict.fromkeys(step if isinstance(step, str) else self._name_of(step) for step in listed))

    def _name_of(self, function: Callable[..., Any]) -> str:
        for step in self.steps.values():
            if step.function is function:
                return step.name
        name = getattr(function, "__name__", repr(function))
        raise DefinitionError(f'{name} is not a step of graph "{self.name}". Put @{self.name}.step() on it first.')

    def followers(self, name: str) -> list[GraphStep]:
        return [step for step in self.steps.values() if name in step.after]

    def _check(self) -> None:
        for step in self.steps.values():
            if unknown := [name for name in (*step.after, *step.leads_to) if name not in self.steps]:
                raise DefinitionError(
                    f'Step "{step.name}" of graph "{self.name}" names "{unknown[0]}", which is not a step. '
                    f"The steps are: {', '.join(self.steps)}."
                )
        waiting = [step for step in self.steps.values() if step.start]
        if not waiting:
            raise DefinitionError(f'Graph "{self.name}" has nowhere to start. Add a step with no `after`.')
        reached: set[str] = set()
        while waiting:
            if (step := waiting.pop()).name not in reached:
                reached.add(step.name)
                waiting += [*self.followers(step.name), *(self.steps[name] for name in step.leads_to)]
        if lost := [name for name in self.steps if name not in reached]:
            raise DefinitionError(
                f'Nothing leads to step "{lost[0]}" of graph "{self.name}". '
                "Put it `after` a step that runs, or list it in that step's `goes_to`."
            )

    def _uses(self) -> Iterator[Program]:
        return filter(None, (step.agent or step.graph for step in self.steps.values()))

    def _describe(self, short: bool) -> Definition:
        steps = [
            StepSpec(
                name=step.name,
                after=step.after,
                goes_to=step.goes_to,
                start=step.start,
                idempotent=step.idempotent,
                agent=step.agent.name if step.agent else None,
                graph=step.graph.name if step.graph else None,
                maps=step.over is not None,
                undo=step.undo.name if step.undo else None,
                on_error=step.on_error,
            )
            for step in self.steps.values()
        ]
        fields = self.shape.short_fields if short else self.shape.fields
        return Definition(name=self.name, kind="graph", steps=steps, fields=fields)


def _itself(item: Any) -> Any:
    return item


def _plain_function(step: str, option: str, function: F) -> F:
    """These run while the session decides what is next, so they can't wait for anything."""
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise DefinitionError(f'`{option}` of step "{step}" must be a function, and not async, as in lambda s: s.rows.')
    return function


def _takes_context(name: str, function: Callable[..., Any], first: str) -> bool:
    extra = functions.open_parameters(function)[1:2]
    wants = bool(extra) and (
        extra[0].default is extra[0].empty or extra[0].name == "ctx" or "Context" in str(extra[0].annotation)
    )
    try:
        inspect.signature(function).bind(*[None] * (1 + wants))
    except TypeError:
        raise DefinitionError(f'Step "{name}" must take ({first}) or ({first}, ctx).') from None
    return wants
