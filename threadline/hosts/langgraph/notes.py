"""What has to be saved beside LangGraph's checkpoints, since one run of the graph is spread over many steps."""

from typing import Any

from pydantic import BaseModel

TOP = ""  # the key of the graph that is hosted


class Review(BaseModel):
    """A call that the approval middleware asks about."""

    id: str
    name: str
    arguments: dict[str, Any]
    decisions: list[str]  # those that it takes
    description: str = ""


class Question(BaseModel):
    """An `interrupt()`, or a breakpoint."""

    frame: str  # which doesn't run while this is open
    node: str
    text: str
    value: Any = None
    takes_answer: bool = True
    reviews: list[Review] = []
    batched: bool = False
    round: int = 0  # it is asked again if an answer doesn't fit
    problem: str = ""
    changes: int = 0  # how often it has come with another value than was answered, since the last edit
    answered: bool = False
    answer: Any = None  # encoded

    @property
    def reviewed(self) -> list[Any]:
        return [[review.id, review.name, review.arguments] for review in self.reviews]


class Notes(BaseModel):
    """Of the superstep that is next, or under way. Its keys are those of frames and graph runs."""

    next: list[str] = []
    since: dict[str, int] = {}  # the step from which a graph's recursion limit counts
    untracked: dict[str, Any] = {}  # LangGraph keeps these for a run, and doesn't save them
    stop_after: dict[str, list[str]] = {}  # the nodes with `interrupt_after` that ran before a superstep
    questions: dict[str, Question] = {}
    places: dict[str, list[str]] = {}  # a task's subgraphs or interrupts, in the order in which it first came to them
    children: dict[str, list[str]] = {}  # a frame's @tasks or graphs, each with a fingerprint of its input
    starts: dict[str, str] = {}  # the checkpoint, if any, from which a graph with a thread of its own began
    imported: list[str] = []  # the ids of checkpoints that another saver wrote
    resumes: dict[str, list[Any]] = {}  # the answers that their tasks had there, by the task's id

    def moved_on(self, step: int) -> "Notes":
        """For the superstep after."""
        return Notes(
            since={key: since for key, since in self.since.items() if key == TOP},
            untracked=self.untracked,
            stop_after={key: nodes for key, nodes in self.stop_after.items() if key == f"{TOP}@{step}"},
        )
