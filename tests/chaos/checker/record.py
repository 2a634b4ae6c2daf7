"""Rules about the record: the conversation, the trace, the state, memory and streamed text."""

import json
import math
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

from tests.chaos.app import ROUNDS
from tests.chaos.checker.evidence import Evidence
from tests.chaos.script import CUT_SHORT, calls_for

# What the model is told of a tool that is gone, by threadline, LangGraph and ADK.
UNKNOWN_TOOL = ('Error: there is no tool "extra_', "Error: extra_", '{"error":"Invoking `extra_')


def messages(evidence: Evidence) -> Iterator[str]:
    longest = max(evidence.requests, key=len, default=None)
    if longest is None and (evidence.story.source or not evidence.story.messages):
        return  # a graph, or a fork with nothing left to do
    seen = [message["content"] for message in longest or [] if message["role"] == "user"]
    if seen != evidence.story.messages:
        yield f"the model saw {seen}, and {evidence.story.messages} were sent"


def trace(evidence: Evidence) -> Iterator[str]:
    spans = {span.span_id: span for span in evidence.spans}
    if len({span.trace_id for span in evidence.spans}) != 1 or sum(not s.parent_id for s in spans.values()) != 1:
        yield "there isn't exactly one trace with one root"
    missing = (run for run in evidence.executions if run.span not in spans and run not in evidence.forgotten)
    yield from (f"{run.ref} attempt {run.attempt} has no span" for run in missing)
    chats = sum(span.attributes.get("threadline.step.kind") == "model" for span in spans.values())
    if chats < len(evidence.remembered_requests):
        yield f"the model had {len(evidence.requests)} requests, and {chats} have a span"
    if evidence.rewound:  # checkpoints that were then lost may have been seen and exported
        return
    yield from (f"{s.name} came in two versions" for s in evidence.spans if s.data != spans[s.span_id].data)
    yield from (f"{s.name} has no parent" for s in spans.values() if s.parent_id and s.parent_id not in spans)
    waited = [(wait["threadline.ask.id"], datetime.fromisoformat(wait["threadline.ask.at"])) for wait in evidence.waits]
    yield from (f"ask {ask[0]} has {n} waits" for ask in evidence.story.decisions if (n := waited.count(ask)) != 1)


def _in_order_of_calls(held: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A framework may put a reply's results in any order, as LangChain does with rejections. Each names its call."""
    ordered: list[dict[str, Any]] = []
    for are_results, group in groupby(held, lambda message: message["role"] == "tool"):
        ids = [call["id"] for call in ordered[-1].get("tool_calls", ())] if are_results and ordered else []
        places = {id: place for place, id in enumerate(ids)}
        ordered += sorted(group, key=lambda message: places.get(message.get("tool_call_id"), -1))
    return ordered


def state(evidence: Evidence) -> Iterator[str]:
    story = evidence.story
    if not evidence.rewound:  # or a read may have met the store as it went back
        yield from (f"the client raised {error}" for error in story.errors)
    if not evidence.state:
        yield "it never came to rest"
        return
    if story.end and story.end.status == "cancelled" and not (story.batch and story.batch.cancel_at < math.inf):
        yield "it was cancelled, and nobody asked for that"
    if story.program == "order":
        texts = evidence.state["log"]
        wanted = [f"{name}-{round}" for round in range(ROUNDS) for name in ("plan", "draft", "charge", "confirm")]
    elif story.is_clerk:
        held = _in_order_of_calls(evidence.state["messages"]) if story.is_hosted else evidence.state["messages"]
        texts = [message["content"] for message in held if message["role"] != "user"]
        refs = ([json.loads(call.arguments)["ref"] for call in calls_for(text)] for text in story.messages)
        wanted = [name for turn in refs for name in ("working", *turn, "done")]
    else:
        return  # offers and invoices have rules of their own
    tokens = [(re.findall(r"[\w-]+@\w+", text) or [f"{text}@"])[-1] for text in texts]
    for place, (text, name) in enumerate(zip(texts, wanted, strict=False)):
        if text.startswith(UNKNOWN_TOOL) and name.startswith("extra"):  # for `handed-back` to judge
            tokens[place] = f"{name}@rejected"
    if [token.split("@")[0] for token in tokens] != wanted:
        yield f"it holds {tokens}, and should hold {wanted}"
    unreal = [token for token in tokens if token not in evidence.by_token]
    if made_up := [token for token in unreal if not re.search(r"^(working|done)@|@(person|rejected)$", token)]:
        yield f"no tool returned {made_up}"


def memory(evidence: Evidence) -> Iterator[str]:
    if not evidence.state:
        return
    runs = {ref: runs for ref, runs in evidence.by_ref.items() if ref.startswith("look")}
    if runs.keys() != evidence.story.memories.keys():
        yield f"{sorted(runs)} were written, and {sorted(evidence.story.memories)} are remembered"
    for ref, (value, version) in evidence.story.memories.items():
        if value not in [run.token for run in runs.get(ref, ())]:
            yield f"{ref} holds {value}, which no run wrote"
        if version != 1 and not evidence.rewound:  # the note that a write was made goes back with the store
            yield f"{ref} was written {version} times"


def stream(evidence: Evidence) -> Iterator[str]:
    shown = evidence.story.streamed
    if shown is None or not evidence.state or evidence.rewound:  # its reader may have followed what was then lost
        return
    said = [*evidence.replies, CUT_SHORT]
    yield from (f"{text!r} begins no reply" for text in shown.texts if not any(s.startswith(text) for s in said))
    replies = [message["content"] for message in evidence.state["messages"] if message["role"] == "assistant"]
    if shown.replies != replies:
        yield f"its reader ended with {shown.replies}, and the replies are {replies}"
