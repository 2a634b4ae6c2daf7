"""Everything that is known about each session from outside."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from activities import bank
from tests.chaos import ledger
from tests.chaos.ledger import Execution
from tests.chaos.story import Story
from tests.chaos.timeline import Timeline
from tests.chaos.world import World
from threadline.testing.collector import ReceivedSpan

_LAUNCH = 2.0  # seconds from an attempt's checkpoint to its line in the ledger, which may follow a model call


@dataclass(frozen=True)
class Evidence:
    story: Story
    executions: list[Execution]
    inherited: list[Execution]  # a fork's source's
    requests: list[list[dict[str, Any]]]  # the conversations that the model was sent
    replies: list[str]
    spans: list[ReceivedSpan]  # every copy
    holds: list[bank.Hold]  # in the bank's books, for its invoices
    timeline: Timeline
    asked_at: list[float]  # the requests' times
    batch: bool

    def _may_be_forgotten(self, began: float) -> bool:
        """What a batch began while the store was losing commits was in no history either."""
        return self.batch and self.timeline.any("rewind", began - _LAUNCH, began)

    @cached_property
    def forgotten(self) -> list[Execution]:
        """Idempotent runs of that kind whose attempts have no span, or were numbered again."""
        spans = {span.span_id for span in self.spans}
        return [
            run
            for run in self.executions
            if not (run.effect or run.once) and self._may_be_forgotten(run.began)
            if run.span not in spans
            or any(o.began > run.began and o.attempt <= run.attempt for o in self.by_ref[run.ref])
        ]

    @cached_property
    def remembered_requests(self) -> list[list[dict[str, Any]]]:
        return [sent for sent, at in zip(self.requests, self.asked_at, strict=False) if not self._may_be_forgotten(at)]

    @cached_property
    def by_ref(self) -> dict[str, list[Execution]]:
        grouped = defaultdict(list)
        for execution in self.executions:
            grouped[execution.ref].append(execution)
        return grouped

    @cached_property
    def by_token(self) -> dict[str, Execution]:
        return {execution.token: execution for execution in (*self.inherited, *self.executions)}

    @cached_property
    def rewound(self) -> bool:
        """Whether it was alive while the store lost commits."""
        last = max([self.story.ended, *(run.returned + 1 for run in self.executions if run.returned)])
        return self.timeline.any("rewind", self.story.began, last)

    @property
    def moved(self) -> bool:
        """A reset delivers a signal again at a later time, and a store that goes back can lose an ask."""
        return self.rewound or self.timeline.any("reset", self.story.began, self.story.ended, self.story.id)

    @property
    def state(self) -> dict[str, Any]:
        """Empty if it never came to rest, which the `state` rule reports."""
        return (self.story.end and self.story.end.state) or {}

    @property
    def waits(self) -> list[dict[str, Any]]:
        found = {span.data: span for span in self.spans if span.attributes.get("threadline.role") == "wait"}
        return [span.attributes for span in found.values()]


def gather(world: World, batch: bool) -> Iterator[Evidence]:
    executions, spans, stories = defaultdict(list), defaultdict(list), world.people.stories
    for execution in ledger.read(world.folder):
        executions[execution.story].append(execution)
    deleted = {story.end.trace_id: story.name for story in stories if story.deleted and story.end}
    latest = {story.id: story.name for story in stories}
    for span in list(world.collector.spans):
        spans[deleted.get(span.trace_id) or latest.get(span.attributes.get("session.id"))].append(span)
    books = bank.holds()
    for story in stories:
        holds = [hold for hold in books if story.batch and hold.invoice in story.batch.amounts]
        name, inherited = story.name, executions[story.source.name] if story.source else []
        requests, replies = world.script.requests[name], world.script.replies[name]
        seen = executions[name], inherited, requests, replies, spans[name], holds, world.timeline
        yield Evidence(story, *seen, world.script.asked_at[name], batch)
