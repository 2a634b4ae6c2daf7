"""A span that is still being described, and the descriptions that one entry is enough for.

Nothing here may carry users' text but through `TraceOptions.shown`. Most of it is in `content.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from threadline.journal import entries as e
from threadline.journal.records import AskDecision, Fault, OpenAsk, Reply, Usage
from threadline.logic.hosting import PAUSED
from threadline.logic.narrate import verdict
from threadline.logic.spans.content import MAX_MESSAGE, clip
from threadline.logic.spans.span import SpanEvent, SpanLink, TraceOptions, Value

MAX_NAME = 200  # characters in a name or an id that came from outside
MAX_NAMES = 32
MAX_LINKS = 128  # Cloud Trace's limit, and the default of OpenTelemetry's SDKs

_MEMORY = {
    "get": "search_memory",
    "search": "search_memory",
    "put": "upsert_memory",
    "delete": "delete_memory",
}
_SIGNALS = {"message", "start", "approve", "reject", "answer", "edit", "resume", "cancel", "fork", "notify"}


@dataclass(slots=True)
class SpanBuilder:
    name: str
    role: str
    attributes: dict[str, Value | None] = field(default_factory=dict)  # those that are None are left out
    kind: Literal["internal", "client"] = "internal"
    error: str | None = None
    events: tuple[SpanEvent, ...] = ()
    links: tuple[SpanLink, ...] = ()
    _links_left_out: int = 0

    def add(self, attributes: Mapping[str, Value | None]) -> "SpanBuilder":
        self.attributes.update(attributes)
        return self

    def link(self, links: Iterable[SpanLink]) -> "SpanBuilder":
        for link in links:
            if link in self.links:
                continue
            if len(self.links) < MAX_LINKS:
                self.links += (link,)
            else:
                self._links_left_out += 1
                self.attributes["threadline.links.left_out"] = self._links_left_out
        return self

    def sent(self, entry: e.Entry) -> "SpanBuilder":
        return self.add(sender(entry)).link(caller(entry))

    def ended(self, outcome: str) -> "SpanBuilder":
        self.attributes["threadline.outcome"] = outcome
        return self

    def failed(self, type: str, message: str | None = None) -> "SpanBuilder":
        self.attributes["error.type"] = type = label(type)
        self.error = clip(message, MAX_MESSAGE) if message else type
        return self.ended("killed" if type == "worker_lost" else "failed")

    def faulted(self, fault: Fault, at: datetime, options: TraceOptions) -> "SpanBuilder":
        if fault.usage:
            self.add(_usage(fault.usage))
        if fault.provider:
            self.attributes["gen_ai.provider.name"] = label(fault.provider)
        if fault.type == "cancelled":  # someone asked for it, so nothing went wrong
            return self.ended("cancelled")
        if fault.type == PAUSED:
            return self.ended("waiting")
        details: dict[str, Value] = {"exception.type": label(fault.type)}
        if (message := options.shown(fault.message)) is not None:
            details["exception.message"] = clip(message, MAX_MESSAGE)
        if traceback := options.shown(fault.traceback):
            details["exception.stacktrace"] = clip(traceback)
        self.events = (SpanEvent("exception", at, details),)
        return self.failed(fault.type, message)

    def judged(self, end: e.Finished) -> "SpanBuilder":
        """A check that blocks has done its job, so that is no error."""
        return self.add({"threadline.check.verdict": verdict(end)})

    def replied(self, reply: Reply) -> "SpanBuilder":
        self.attributes["gen_ai.provider.name"] = label(reply.provider)
        self.attributes["gen_ai.response.model"] = label(reply.model)
        self.attributes["gen_ai.response.finish_reasons"] = (reply.finish,)
        return self.add(_usage(reply.usage))


def label(text: str) -> str:
    return text[:MAX_NAME]


def made_up(name: str, options: TraceOptions) -> str:
    """A name that is not in the program is content: a model or a sender can write anything."""
    return "unknown" if (shown := options.shown(name)) is None else label(shown)


def _usage(usage: Usage) -> dict[str, Value | None]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "threadline.usage.cost": usage.cost,
    }


def totals(usage: Usage) -> dict[str, Value | None]:
    """Under names of our own, because backends add up `gen_ai.usage` over a trace."""
    return {
        "threadline.total.input_tokens": usage.input_tokens,
        "threadline.total.output_tokens": usage.output_tokens,
        "threadline.total.cost": usage.cost,
    }


def program(name: str, kind: str, role: str) -> SpanBuilder:
    operation, key = (
        ("invoke_agent", "gen_ai.agent.name") if kind == "agent" else ("invoke_workflow", "gen_ai.workflow.name")
    )
    return SpanBuilder(f"{operation} {name}", role, {"gen_ai.operation.name": operation, key: name})


def holder(planned: e.Planned, runs: str) -> SpanBuilder:
    """For a step whose work other steps do. `runs` is the name of its agent or graph."""
    if planned.traits.opens_map:
        builder = SpanBuilder(f"map {planned.name}", "map")
    else:
        kind = "agent" if planned.traits.opens_thread else "subgraph"
        builder = program(runs, kind, "item" if planned.map else kind)
    return builder.add(identity(planned))


def _chat(model: str | None, role: str) -> SpanBuilder:
    model = model and label(model)
    attributes: dict[str, Value | None] = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    return SpanBuilder(f"chat {model}" if model else "chat", role, attributes, "client")


def step(planned: e.Planned, role: str, model: str | None = None) -> SpanBuilder:
    if planned.traits.calls_model:
        builder = _chat(model, role)
    elif planned.map:
        builder = SpanBuilder(f"item {planned.name}", role)
    elif planned.traits.checks:
        builder = SpanBuilder(planned.name, role)
    elif planned.undoes or not (planned.traits.declared or planned.traits.hosts):
        builder = SpanBuilder(f"{planned.kind} {planned.name}", role)
    elif planned.thread is None and not planned.inline:
        builder = SpanBuilder(f"step {planned.name}", role)
    else:
        builder = SpanBuilder(f"execute_tool {planned.name}", role)
        builder.add({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": planned.name})
    return builder.add(identity(planned))


def identity(planned: e.Planned) -> dict[str, Value | None]:
    return {
        "threadline.step": planned.step,
        "threadline.step.kind": planned.kind,
        "threadline.step.name": planned.name,
        "threadline.guards": planned.guards,
        "threadline.undoes": planned.undoes,
        "gen_ai.tool.call.id": planned.call_id and label(planned.call_id),
    }


def stopped(entry: e.Stopped) -> dict[str, Value | None]:
    """For a hosted step's attempt."""
    outcome = "waiting" if entry.waits else None
    return {"threadline.outcome": outcome, "threadline.check.verdict": "blocked" if entry.blocked else None}


def prompt(entry: e.Prompted, options: TraceOptions) -> SpanBuilder:
    builder = _chat(entry.model, "prompt").ended("ok")
    if entry.reply:
        builder.replied(entry.reply)
    return builder.faulted(entry.fault, entry.ended_at, options) if entry.fault else builder


def memory(entry: e.MemoryUsed) -> SpanBuilder:
    writers = dict.fromkeys(item.written_by for item in entry.items if item.written_by)
    attributes: dict[str, Value | None] = {
        "gen_ai.operation.name": _MEMORY[entry.op],
        "threadline.memory.op": entry.op,
        "threadline.memory.count": sum(item.version > 0 for item in entry.items),
        "threadline.memory.version": entry.items[0].version if len(entry.items) == 1 else None,
        "threadline.memory.written_by": tuple(writers)[:MAX_NAMES] or None,
    }
    return SpanBuilder(_MEMORY[entry.op], "memory", attributes).ended("conflict" if entry.conflict else "ok")


def call(entry: e.Called, options: TraceOptions) -> SpanBuilder:
    attributes: dict[str, Value | None] = {
        "threadline.call.name": label(entry.name),
        "threadline.call.number": entry.number,
        "threadline.call.idempotent": entry.idempotent,
    }
    builder, message = SpanBuilder(f"once {label(entry.name)}", "call", attributes), options.shown(entry.error)
    if entry.has_result:
        return builder.ended("ok")
    if entry.outcome == "refused":
        return builder.failed("call_failed", message)
    return builder.failed("unknown_outcome", message).ended("unknown")


def pause(ask: OpenAsk, end: e.Decided, ended_at: datetime) -> SpanBuilder:
    """A wait for an event or a time. An event's name often holds data, such as a reference, so it is content."""
    attributes: dict[str, Value | None] = {
        "threadline.step": ask.step,
        "threadline.step.name": ask.tool,
        "threadline.wait.id": ask.id,
        "threadline.wait.deadline": ask.deadline.isoformat() if ask.deadline else None,
        "threadline.wait.seconds": (ended_at - ask.asked_at).total_seconds(),
        "threadline.event.early": end.event is not None or None,
    }
    if end.verdict == "withdraw":
        outcome = "cancelled"
    elif ask.kind == "event":
        outcome = "expired" if end.expired else "received" if end.verdict == "answer" else end.verdict
    else:
        outcome = "ok" if end.expired else end.verdict
    name = f"{'sleep' if ask.kind == 'sleep' else 'wait event'} {ask.tool}"
    builder = SpanBuilder(name, ask.kind, attributes)
    return (builder if end.expired else builder.sent(end)).ended(outcome)


def _names(names: Sequence[str]) -> tuple[str, ...] | None:
    return tuple(map(label, names[:MAX_NAMES])) or None


def approvers(ask: OpenAsk, votes: Sequence[AskDecision], last: e.Decided | None = None) -> dict[str, Value | None]:
    """Who had to approve, and who did. Empty for an ask that any one person may decide."""
    approvals: list[AskDecision | e.Decided] = [*votes]
    if last and votes and last.verdict == votes[-1].verdict and last.value is not False and not last.expired:
        approvals.append(last)
    return {
        "threadline.ask.count": ask.count if ask.count > 1 else None,
        "threadline.ask.roles": _names(ask.roles),
        "threadline.ask.covers": _names(ask.covers),
        "threadline.ask.approved_by": _names([vote.by for vote in approvals if vote.by]),
        "threadline.ask.verified": _names([vote.by for vote in approvals if vote.by and vote.verified]),
        "threadline.decision.roles": _names(last.roles if last else votes[-1].roles),
    }


def vote(ask: OpenAsk, votes: Sequence[AskDecision]) -> SpanBuilder:
    builder = SpanBuilder("vote", "mark", {"threadline.ask.id": ask.id, "threadline.ask.tool": ask.tool})
    return builder.add(approvers(ask, votes)).ended(votes[-1].verdict)


def escalation(ask: OpenAsk) -> SpanBuilder:
    builder = SpanBuilder("ask escalated", "mark", {"threadline.ask.id": ask.id, "threadline.ask.tool": ask.tool})
    return builder.add({"threadline.ask.escalate_to": _names(ask.escalate_to)})


def wait(ask: OpenAsk, decision: e.Decided, decided_at: datetime) -> SpanBuilder:
    attributes: dict[str, Value | None] = {
        "threadline.step": ask.step,
        "threadline.ask.id": ask.id,
        "threadline.ask.kind": ask.kind,
        "threadline.ask.cause": ask.cause,
        "threadline.ask.tool": ask.tool,
        "threadline.ask.at": ask.asked_at.isoformat(),
        "threadline.decision.verdict": decision.verdict,
        "threadline.decision.at": decided_at.isoformat(),
        "threadline.decision.expired": decision.expired or None,
        "threadline.decision.amended": decision.arguments is not None or None,
        "threadline.wait.seconds": (decided_at - ask.asked_at).total_seconds(),
    }
    builder = SpanBuilder(f"wait {ask.kind} {ask.tool}" if ask.tool else f"wait {ask.kind}", "wait", attributes)
    return builder.sent(decision).ended(decision.verdict)


def sender(entry: e.Entry) -> dict[str, Value | None]:
    if not isinstance(entry, e.Signalled):
        return {}
    return {"threadline.by": entry.by and label(entry.by), "threadline.verified": entry.verified or None}


def caller(entry: e.Entry) -> tuple[SpanLink, ...]:
    """A link to the span that a signal was sent from. An id of zeros stands for none."""
    if not isinstance(entry, e.Signalled) or not entry.traceparent:
        return ()
    _, trace_id, span_id, _ = entry.traceparent.split("-")
    is_valid = trace_id.strip("0") and span_id.strip("0")
    return (SpanLink(trace_id, span_id, {"threadline.link": "caller"}),) if is_valid else ()


def received(entry: e.Received) -> SpanBuilder:
    """For one that has to wait, or brings a history."""
    if entry.history:
        return SpanBuilder("history imported", "mark", {"threadline.history.messages": len(entry.history)})
    if_busy = None if entry.if_busy == "queue" else entry.if_busy
    return SpanBuilder("message queued", "mark", {"threadline.if_busy": if_busy, "threadline.ask.id": entry.answers})


def joined(entry: e.Joined) -> SpanBuilder:
    builder = SpanBuilder("message joined", "mark", {"threadline.ask.id": entry.ask})
    return builder.ended("answer" if entry.ask else "steered")


def handoff(entry: e.HandedOff, giver: str | None) -> SpanBuilder:
    agents: dict[str, Value | None] = {"threadline.handoff.from": giver, "threadline.handoff.to": entry.agent}
    return SpanBuilder(f"handoff to {entry.agent}", "mark", agents).add({"threadline.step": entry.step})


def mark(entry: e.Entry, options: TraceOptions) -> SpanBuilder | None:
    """An instant, for an entry that a reader of the trace should see and that takes no time."""
    match entry:
        case e.Failed():
            return SpanBuilder("failed", "mark").failed("session_failed", options.shown(entry.error))
        case e.Cancelled(interrupted=True):
            return SpanBuilder("interrupted", "mark")
        case e.Resumed() | e.Cancelled() | e.Aborted() | e.Edited():
            return SpanBuilder(entry.type, "mark")
        case e.Saved(imported=True):
            return SpanBuilder("state imported", "mark", {"threadline.framework": entry.framework})
        case e.Notified():
            return SpanBuilder("event kept", "mark")
        case e.Ignored():
            name = entry.name if entry.name in _SIGNALS else made_up(entry.name, options)
            return SpanBuilder("signal ignored", "mark", {"threadline.signal.name": name})
        case e.Late():
            about: dict[str, Value | None] = {"threadline.step": entry.step, "threadline.attempt": entry.attempt}
            return SpanBuilder(f"late result {entry.name}", "mark", about).ended("used" if entry.settles else "unused")
        case e.Rechecked():
            outcome = "changed" if entry.changed else "unchanged"
            return SpanBuilder("reads rechecked", "mark", {"threadline.step": entry.step}).ended(outcome)
        case e.Trimmed():
            return SpanBuilder("conversation trimmed", "mark", {"threadline.trim.start": entry.start})
        case e.WriteKept():
            return SpanBuilder("write kept", "mark", {"threadline.fields": (entry.field,)})
        case e.Corrected():
            return SpanBuilder("output corrected", "mark")
        case e.LimitsRaised():
            return SpanBuilder("limits raised", "mark", {"threadline.limits": tuple(entry.limits)})
        case e.RetrySet(fallback=True):
            return SpanBuilder("switched to fallback model", "mark", {"threadline.step": entry.step})
    return None
