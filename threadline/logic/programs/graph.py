"""`Graph`: steps over typed state."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Final, Generic, Never, TypeVar

from threadline.errors import DefinitionError
from threadline.journal.records import Definition, StepSpec
from threadline.logic.programs import functions
from threadline.logic.programs.agent import Agent
from threadline.logic.programs.options import Duration, Hook, Limits, Retry, as_retry, check_name, seconds
from threadline.logic.programs.places import check_queue
from threadline.logic.programs.program import Invariant, Program
from threadline.logic.programs.shape import Shape
from threadline.logic.typed import states

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., Any])
StepRef = str | Callable[..., Any]  # a step's function, or its name
Migration = Callable[[dict[str, Any]], Mapping[str, Any] | None]

NO_DEFAULT: Final[Any] = object()


@dataclass(frozen=True)
class Goto:
    """Run these steps next, instead of those that come `after` this one.

    `Goto([])` ends this branch, and `Goto(None)` the whole graph.
    """

    step: StepRef | Sequence[StepRef] | None
    update: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Ask:
    """Pause for a person. The answer is written to the field `into`, and the step doesn't run again.

    At the deadline the answer is `default`. With no default, the run is cancelled.
    """

    question: str
    into: str | None = None
    _: KW_ONLY
    update: Mapping[str, Any] | None = None
    deadline: Duration | None = None
    default: Any = NO_DEFAULT


@dataclass(frozen=True)
class GraphStep:
    name: str
    function: Callable[..., Any]  # for an agent, the function that writes its prompt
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


class Graph(Program, Generic[S]):
    """Steps over a pydantic model, a TypedDict or a dataclass.

    A field's reducer is given as `Annotated[list[str], operator.add]`.

    migrate: gets the saved state as a dict when the model's fields have changed, and returns the new one.
    The other options are as for `Agent`.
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
    ) -> None:
        super().__init__(name, limits, on_ask, remind_before, invariants)
        if not states.is_state(state):
            raise DefinitionError(
                f'The state of graph "{name}" must be a pydantic model, a TypedDict or a dataclass, not {state!r}.'
            )
        self.shape = Shape(state)
        self.migrate = migrate
        self.steps: dict[str, GraphStep] = {}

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
    ) -> Callable[[F], F]:
        """Add a function of `(state)` or `(state, ctx)` that returns a dict, a `Goto`, an `Ask` or None.

        after: the step that this one follows. A list joins. With none, the graph starts here.
        goes_to: all the steps that it may `Goto`, for joins, the checks and the diagram.
        start: False for a step with no `after` that only a `Goto` reaches.
        task_queue: run it on that queue's workers, which need this graph too.
        """

        if misplaced:
            raise DefinitionError(f"Write @{self.name}.step() with its brackets, and give its options by name.")

        def add(function: F) -> F:
            named = check_name("a step", name or functions.name_of(function))
            if functions.yields(function):
                raise DefinitionError(f'Step "{named}" is a generator. It must return its update.')
            follows = self.names(after)
            self._add(
                GraphStep(
                    name=named,
                    function=function,
                    after=follows,
                    goes_to=self.names(goes_to),
                    start=not follows if start is None else start,
                    takes_context=_takes_context(named, function),
                    idempotent=idempotent,
                    retry=as_retry(retry),
                    timeout=seconds("timeout", timeout),
                    task_queue=check_queue(task_queue),
                )
            )
            return function

        return add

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
        """Add an agent as a step, and return the step's name. Its answer is written to the field `into`."""
        if into not in self.shape.fields:
            raise DefinitionError(f'Agent "{agent.name}" writes to "{into}", which graph "{self.name}" lacks.')
        named, follows = check_name("a step", name or agent.name), self.names(after)
        starts = not follows if start is None else start
        self._add(GraphStep(named, prompt, follows, [], starts, agent=agent, into=into))
        return named

    def _add(self, step: GraphStep) -> None:
        if step.name in self.steps:
            raise DefinitionError(f'Graph "{self.name}" has two steps named "{step.name}". Give one a `name`.')
        self.steps[step.name] = step
        self.changed()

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

    def check(self) -> None:
        super().check()
        for step in self.steps.values():
            if unknown := [name for name in (*step.after, *step.goes_to) if name not in self.steps]:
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
                waiting += [*self.followers(step.name), *(self.steps[name] for name in step.goes_to)]
        if lost := [name for name in self.steps if name not in reached]:
            raise DefinitionError(
                f'Nothing leads to step "{lost[0]}" of graph "{self.name}". '
                "Put it `after` a step that runs, or list it in that step's `goes_to`."
            )

    def _uses(self) -> Iterator[Agent]:
        return (step.agent for step in self.steps.values() if step.agent)

    def _describe(self, short: bool) -> Definition:
        steps = [
            StepSpec(
                name=step.name,
                after=step.after,
                goes_to=step.goes_to,
                start=step.start,
                idempotent=step.idempotent,
                agent=step.agent.name if step.agent else None,
            )
            for step in self.steps.values()
        ]
        fields = self.shape.short_fields if short else self.shape.fields
        return Definition(name=self.name, kind="graph", steps=steps, fields=fields)


def _takes_context(name: str, function: Callable[..., Any]) -> bool:
    extra = functions.open_parameters(function)[1:2]
    wants = bool(extra) and (
        extra[0].default is extra[0].empty or extra[0].name == "ctx" or "Context" in str(extra[0].annotation)
    )
    try:
        inspect.signature(function).bind(*[None] * (1 + wants))
    except TypeError:
        raise DefinitionError(f'Step "{name}" must take (state) or (state, ctx).') from None
    return wants
