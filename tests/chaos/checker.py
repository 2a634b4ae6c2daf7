"""The promises, checked against the tools' ledger, the model's and the collector's records, and what people did.

It reads no journal. From threadline it takes only each session's final view, to compare with what must be there.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tests.chaos.app import ROUNDS
from tests.chaos.ledger import Execution
from tests.chaos.people import Story
from tests.chaos.script import calls_for
from threadline.testing.collector import ReceivedSpan

Conversation = list[dict[str, Any]]


@dataclass(frozen=True)
class Violation:
    rule: str
    session: str
    detail: str


@dataclass(frozen=True)
class Evidence:
    """Everything that is known about one session from outside."""

    story: Story
    executions: list[Execution]
    inherited: list[Execution]  # a fork's source's
    requests: list[Conversation]
    spans: list[ReceivedSpan]  # every copy

    @property
    def by_ref(self) -> dict[str, list[Execution]]:
        grouped = defaultdict(list)
        for execution in self.executions:
            grouped[execution.ref].append(execution)
        return grouped


def check(
    stories: list[Story], ledger: list[Execution], requests: dict[str, list[Conversation]], spans: list[ReceivedSpan]
) -> list[Violation]:
    executions, received = defaultdict(list), defaultdict(list)
    for execution in ledger:
        executions[execution.session].append(execution)
    for span in spans:
        received[span.attributes.get("session.id")].append(span)
    found = []
    for story in stories:
        id = story.id
        evidence = Evidence(story, executions[id], executions[story.source or ""], requests.get(id, []), received[id])
        found += [Violation(rule, id, detail) for rule, test in RULES.items() for detail in test(evidence)]
    owners = Counter(key for key, _ in {(execution.key, (execution.session, execution.ref)) for execution in ledger})
    return found + [Violation("finished-once", "", f"key {key} is shared") for key, n in owners.items() if n > 1]


def _finished_once(evidence: Evidence) -> Iterator[str]:
    succeeded = {span.span_id for span in evidence.spans if span.error is None}
    for ref, runs in evidence.by_ref.items():
        if len({run.key for run in runs}) > 1:
            yield f"{ref} ran under several idempotency keys"
        if len({run.attempt for run in runs}) < len(runs):
            yield f"an attempt at {ref} ran twice"
        if any(run.span in succeeded and other.attempt > run.attempt for run in runs for other in runs):
            yield f"{ref} ran again after it had finished"
    # Every reply and result is unique, so one that was made again would show as a rewritten conversation.
    longest = max(evidence.requests, key=len, default=[])
    if any(request != longest[: len(request)] for request in evidence.requests):
        yield "the model was sent two versions of the conversation"


def _effects_once(evidence: Evidence) -> Iterator[str]:
    for ref, runs in evidence.by_ref.items():
        if runs[0].effect and len(runs) > 1 + evidence.story.reruns.get(ref, 0):
            yield f"{ref} took effect {len(runs)} times, with {evidence.story.reruns.get(ref, 0)} reruns allowed"


def _approved(evidence: Evidence) -> Iterator[str]:
    for run in evidence.executions:
        if run.amount is not None and run.amount not in evidence.story.approved.get(run.ref, ()):
            yield f"{run.ref} paid {run.amount}, which nobody approved"


def _messages(evidence: Evidence) -> Iterator[str]:
    longest = max(evidence.requests, key=len, default=None)
    if longest is None and (evidence.story.source or not evidence.story.messages):
        return  # a graph, or a fork with nothing left to do
    seen = [message["content"] for message in longest or [] if message["role"] == "user"]
    if seen != evidence.story.messages:
        yield f"the model saw {seen}, and {evidence.story.messages} were sent"


def _trace(evidence: Evidence) -> Iterator[str]:
    spans = {span.span_id: span for span in evidence.spans}
    if len({span.trace_id for span in evidence.spans}) != 1 or sum(not s.parent_id for s in spans.values()) != 1:
        yield "there isn't exactly one trace with one root"
    yield from (f"{s.name} came in two versions" for s in evidence.spans if s.data != spans[s.span_id].data)
    yield from (f"{s.name} has no parent" for s in spans.values() if s.parent_id and s.parent_id not in spans)
    yield from (f"{run.ref} attempt {run.attempt} has no span" for run in evidence.executions if run.span not in spans)
    roles = Counter(span.attributes.get("threadline.role") for span in spans.values())
    if roles["wait"] != len(evidence.story.decided):
        yield f"{len(evidence.story.decided)} asks were decided, and {roles['wait']} waits have a span"
    chats = sum(span.attributes.get("threadline.step.kind") == "model" for span in spans.values())
    if chats < len(evidence.requests):
        yield f"the model had {len(evidence.requests)} requests, and {chats} have a span"


def _state(evidence: Evidence) -> Iterator[str]:
    story, end = evidence.story, evidence.story.end
    if end is None or end.state is None:
        yield "it never came to rest"
        return
    if story.program == "order":
        texts = end.state["log"]
        wanted = [f"{name}-{round}" for round in range(ROUNDS) for name in ("plan", "draft", "charge", "confirm")]
    else:
        texts = [message["content"] for message in end.state["messages"] if message["role"] != "user"]
        refs = ([re.findall(r'"ref":"(.*?)"', call.arguments)[0] for call in calls_for(m)] for m in story.messages)
        wanted = [name for turn in refs for name in ("working", *turn, "done")]
    tokens = [(re.findall(r"[\w-]+@\w+", text) or [f"{text}@"])[-1] for text in texts]
    if [token.split("@")[0] for token in tokens] != wanted:
        yield f"it holds {tokens}, and should hold {wanted}"
    real = {run.token for run in (*evidence.executions, *evidence.inherited)}
    made_up = [t for t in tokens if t not in real and not re.search(r"^(working|done)@|@(person|rejected)$", t)]
    if made_up:
        yield f"no tool returned {made_up}"


RULES = {
    "finished-once": _finished_once,
    "effects-once": _effects_once,
    "approved": _approved,
    "messages": _messages,
    "trace": _trace,
    "state": _state,
}
