"""The shape of a trace: which spans a checkpoint finishes, and whose children they are.

No backend updates a span, so each is made once, when its end is in the journal. Only legs stay open between
checkpoints, and all of them close when the session rests.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile

from threadline.journal import entries as e, ids
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import OpenAsk, Usage
from threadline.journal.values import as_text
from threadline.logic.spans import builder as describe
from threadline.logic.spans.builder import SpanBuilder
from threadline.logic.spans.content import Content, Texts
from threadline.logic.spans.span import Span, SpanLink, TraceOptions, Value, root_span_id

_DEFAULTS = TraceOptions()


@dataclass(slots=True)
class _Open:
    """A span that has begun: a leg, a sub-agent's part of a leg, or an attempt."""

    id: str
    parent: str | None
    turn: int
    builder: SpanBuilder
    start: datetime
    end: datetime  # the latest that is known
    usage: Usage | None = None


@dataclass
class _Session:
    """What belongs to one trace. A fork begins with a new one."""

    id: str = ""
    trace_id: str = ""
    rooted: set[str] = field(default_factory=set)  # the traces of this turn whose roots are made
    legs: dict[str, _Open] = field(default_factory=dict)  # by thread, outermost first
    attempts: dict[str, _Open] = field(default_factory=dict)  # by step
    tried: set[str] = field(default_factory=set)  # steps that have had an attempt, and have no result yet
    asks: dict[str, tuple[OpenAsk, Texts]] = field(default_factory=dict)


class Tracer:
    """Feed it a journal's checkpoints in order. For a fork, the source's spans come first."""

    def __init__(self, options: TraceOptions = _DEFAULTS) -> None:
        self._options = options
        self._content = Content() if options.content else None
        self._session = _Session()
        self._program = self._kind = self._version = ""
        self._tools: set[str] = set()
        self._turn = 0
        self._active = self._fitted = False
        self._steps: dict[str, e.Planned] = {}  # those with no result yet
        self._agents: dict[str, str] = {}  # for each open thread, its agent's name
        self._spans: list[Span] = []
        self._count = 0  # of ids made in this checkpoint

    def feed(self, checkpoint: Checkpoint) -> list[Span]:
        """The spans that this checkpoint finishes."""
        self._checkpoint, self._spans, self._count = checkpoint, [], 0
        for index, entry in enumerate(checkpoint.entries):
            texts = self._content.take(entry, checkpoint) if self._content else {}
            self._follow_session(entry, index, texts)
            self._follow_steps(entry, texts)
        if checkpoint.status != "running":
            self._close_leg(e.MAIN, checkpoint.status)
        elif self._active:
            self._leg(e.MAIN)
        return self._spans

    def _follow_session(self, entry: e.Entry, index: int, texts: Texts) -> None:
        match entry:
            case e.Opened():
                self._program, self._kind = entry.program, entry.kind
                self._begin(entry, ())
            case e.Forked():
                source = {"threadline.link": "fork", "session.id": entry.source}
                self._begin(entry, (SpanLink(entry.source_trace_id, root_span_id(entry.source_trace_id), source),))
            case e.Defined():
                self._define(entry)
            case e.TurnStarted():
                self._close_leg(e.MAIN, "ok")
                self._turn, self._active = self._turn + 1, True
                self._session.rooted &= {self._session.trace_id}
                self._leg(e.MAIN).builder.add(describe.sender(entry)).add(texts)
            case e.TurnEnded():
                self._leg(e.MAIN).builder.add(texts)
                self._close_leg(e.MAIN, "ok")
                self._active = False
            case e.Received() if self._active:
                self._mark(SpanBuilder("message queued", "mark"), entry, texts)
            case e.Migrated():
                if self._fitted:  # the first only records the state's shape
                    self._mark(SpanBuilder("state migrated", "mark", self._fields_after(index)), entry, texts)
                self._fitted = True
            case e.Asked():
                self._session.asks[entry.ask.id] = entry.ask, texts
            case e.Decided():
                self._wait(entry, texts)
            case _ if mark := describe.mark(entry, self._options.content):
                if isinstance(entry, e.Edited):
                    mark.add(self._fields_after(index))
                self._mark(mark, entry, texts)

    def _follow_steps(self, entry: e.Entry, texts: Texts) -> None:
        match entry:
            case e.Planned():
                self._plan(entry)
            case e.ThreadOpened():
                self._agents[entry.step] = entry.agent
                self._leg(entry.step).builder.add(texts)
            case e.Attempted():
                self._attempt(entry, texts)
            case e.Finished() | e.Faulted():
                self._end_attempt(entry, texts)
            case e.Prompted() | e.MemoryUsed():
                self._call(entry, texts)
            case e.Settled():
                self._settle(entry, texts)
            case e.Cancelled():
                self._session.tried.clear()
                self._close_leg(e.MAIN, "cancelled")
                self._active, self._steps, self._agents = False, {}, {}

    # The session

    def _begin(self, entry: e.Opened | e.Forked, links: tuple[SpanLink, ...]) -> None:
        self._session = _Session(entry.session, entry.trace_id, {entry.trace_id})
        builder = SpanBuilder(f"session {self._program}", "session", describe.sender(entry), links=links)
        builder.add({"threadline.program.kind": self._kind})
        if isinstance(entry, e.Forked):
            builder.add({"threadline.fork.source": entry.source, "threadline.fork.at": entry.source_checkpoint})
        at = self._checkpoint.at
        self._emit(_Open(root_span_id(entry.trace_id), None, 0, builder, at, at))

    def _root(self) -> str:
        """The root of the current turn's trace, which is made when it is first needed."""
        session = self._session
        trace_id = self._options.trace_id(session.trace_id, self._turn)
        if trace_id not in session.rooted:
            session.rooted.add(trace_id)
            link = SpanLink(session.trace_id, root_span_id(session.trace_id), {"threadline.link": "session"})
            builder, at = SpanBuilder(f"turn {self._program}", "turn", links=(link,)), self._checkpoint.at
            self._emit(_Open(root_span_id(trace_id), None, self._turn, builder, at, at))
        return root_span_id(trace_id)

    def _define(self, entry: e.Defined) -> None:
        for definition in (entry.definition, *entry.definition.agents):
            self._tools.update(tool.name for tool in definition.tools)
        before, self._version = self._version, entry.version
        if before:
            versions = {"threadline.version.before": before, "threadline.version": entry.version}
            self._mark(SpanBuilder("definition changed", "mark").add(versions), entry, {})

    def _fields_after(self, index: int) -> dict[str, Value | None]:
        following = takewhile(lambda entry: isinstance(entry, e.Changed), self._checkpoint.entries[index + 1 :])
        fields = dict.fromkeys(entry.field for entry in following if isinstance(entry, e.Changed))
        return {"threadline.fields": tuple(fields) or None}

    def _mark(self, builder: SpanBuilder, entry: e.Entry, texts: Texts) -> None:
        leg = self._session.legs.get(e.MAIN)
        self._emit(self._open(builder.add(describe.sender(entry)).add(texts), leg.id if leg else self._root()))

    def _wait(self, entry: e.Decided, texts: Texts) -> None:
        ask, asked = self._session.asks.pop(entry.ask)
        # The sender's clock can be anything, but the decision came between the ask and this checkpoint.
        now = self._checkpoint.at
        sent_at = entry.sent_at if entry.sent_at and entry.sent_at.tzinfo else now
        decided_at = max(ask.asked_at, min(sent_at, now))
        wait = self._open(describe.wait(ask, entry, decided_at).add(asked).add(texts), self._root())
        if not self._options.per_turn:
            wait.start, wait.end = ask.asked_at, decided_at
        self._emit(wait)

    # Legs

    def _leg(self, thread: str) -> _Open:
        """The open leg of a thread. After a pause, this opens a new one, and those around it."""
        legs = self._session.legs
        if thread not in legs:
            if thread == e.MAIN:
                builder = describe.program(self._program, self._kind, "leg")
                legs[thread] = self._open(builder, self._root())
            else:
                planned = self._steps[thread]
                builder = describe.program(self._agents[thread], "agent", "agent").add(describe.identity(planned))
                legs[thread] = self._open(builder, self._leg(planned.thread or e.MAIN).id)
        return legs[thread]

    def _close_leg(self, thread: str, outcome: str) -> None:
        legs = self._session.legs
        if not (leg := legs.get(thread)):
            return
        for inner in [name for name, other in legs.items() if other.parent == leg.id]:
            self._close_leg(inner, outcome)
        del legs[thread]
        leg.end = max(leg.end, self._checkpoint.at)
        leg.builder.add({"threadline.version": self._version or None}).ended(outcome)
        if leg.usage:
            leg.builder.add(describe.totals(leg.usage))
        if outcome == "failed":
            leg.builder.failed("session_failed")
        self._emit(leg)

    # Steps

    def _plan(self, entry: e.Planned) -> None:
        if entry.traits.calls_tool and entry.name not in self._tools:  # the model made it up, so it is content
            name = describe.label(entry.name) if self._options.content else "unknown"
            entry = entry.model_copy(update={"name": name})
        self._steps[entry.step] = entry

    def _parent(self, planned: e.Planned) -> str:
        """A hook runs while the session rests, so it belongs to no leg."""
        if planned.traits.background:
            return self._root()
        return self._leg(planned.thread if planned.thread in self._agents else e.MAIN).id

    def _attempt(self, entry: e.Attempted, texts: Texts) -> None:
        self._session.tried.add(entry.step)
        planned, at = self._steps[entry.step], self._checkpoint.at
        builder = describe.step(planned, "attempt", entry.model).add(texts)
        builder.attributes["threadline.attempt"] = entry.attempt
        id = ids.attempt_span_id(self._session.trace_id, entry.step, entry.attempt)
        self._session.attempts[entry.step] = _Open(id, self._parent(planned), self._turn, builder, at, at)

    def _end_attempt(self, entry: e.Finished | e.Faulted, texts: Texts) -> None:
        if isinstance(entry, e.Finished) and not (entry.question and entry.question.is_result):
            del self._steps[entry.step]
            self._session.tried.discard(entry.step)
        if (attempt := self._session.attempts.pop(entry.step, None)) is None:
            return  # a late result, which has a span already
        builder, content = attempt.builder.add(texts).ended("ok"), self._options.content
        if isinstance(entry, e.Faulted):
            builder.faulted(entry.fault, entry.ended_at, content)
        elif entry.reply:
            builder.replied(entry.reply)
        elif entry.error:
            builder.failed("ToolError", as_text(entry.value) if content else None)
        elif entry.goto is not None:
            builder.attributes["threadline.goto"] = tuple(entry.goto)
        attempt.start, attempt.end = entry.started_at, entry.ended_at
        self._emit(attempt, _usage(entry))

    def _call(self, entry: e.Prompted | e.MemoryUsed, texts: Texts) -> None:
        if isinstance(entry, e.Prompted):
            builder, usage = describe.prompt(entry, self._options.content), _usage(entry)
        else:
            builder, usage = describe.memory(entry), None
        builder.add({"threadline.step": entry.step, "threadline.attempt": entry.attempt}).add(texts)
        call = self._open(builder, ids.attempt_span_id(self._session.trace_id, entry.step, entry.attempt))
        call.start, call.end = entry.started_at, entry.ended_at
        if attempt := self._session.attempts.get(entry.step):
            call.turn = attempt.turn
            if usage:
                attempt.usage = usage + (attempt.usage or Usage())
        self._emit(call)

    def _settle(self, entry: e.Settled, texts: Texts) -> None:
        planned = self._steps[entry.step]
        if entry.step in self._agents:
            self._leg(entry.step).builder.add(texts)
            self._close_leg(entry.step, "ok" if entry.cause == "agent" else entry.cause)
            del self._agents[entry.step]
        elif entry.step in self._session.tried:  # its attempts are the calls, so this must not count as one
            self._session.tried.remove(entry.step)
            builder = SpanBuilder(f"settled {planned.name}", "mark", describe.identity(planned)).add(texts)
            self._emit(self._open(builder.ended(entry.cause), self._parent(planned)))
        else:
            builder = describe.step(planned, "settled").add(texts)
            if entry.cause == "invalid":
                builder.failed("invalid_call", as_text(entry.value) if self._options.content else None)
            self._emit(self._open(builder.ended(entry.cause), self._parent(planned)))
        del self._steps[entry.step]

    # Spans

    def _open(self, builder: SpanBuilder, parent: str) -> _Open:
        self._count += 1
        id, at = ids.span_id(self._session.trace_id, self._checkpoint.seq, self._count), self._checkpoint.at
        return _Open(id, parent, self._turn, builder, at, at)

    def _emit(self, span: _Open, usage: Usage | None = None) -> None:
        session, builder, seq = self._session, span.builder, self._checkpoint.seq
        end = max(span.start, span.end)  # the two can come from different machines' clocks
        for leg in session.legs.values():
            if leg.id == span.parent:
                leg.start, leg.end = min(leg.start, span.start), max(leg.end, end)
                if used := usage or span.usage:
                    leg.usage = used + leg.usage if leg.usage else used
        attributes: dict[str, Value] = {
            "session.id": session.id,
            "gen_ai.conversation.id": session.id,
            "langsmith.metadata.thread_id": session.id,  # it leaves a span without one out of the thread's totals
            "threadline.role": builder.role,
            "threadline.program": self._program,
            "threadline.checkpoint": seq,
        }
        if span.turn:
            attributes["threadline.turn"] = span.turn
        attributes.update((key, value) for key, value in builder.attributes.items() if value is not None)
        self._spans.append(
            Span(
                trace_id=self._options.trace_id(session.trace_id, span.turn),
                span_id=span.id,
                parent_id=span.parent,
                name=builder.name,
                kind=builder.kind,
                start=span.start,
                end=end,
                attributes=attributes,
                error=builder.error,
                events=builder.events,
                links=builder.links,
                checkpoint=seq,
            )
        )


def _usage(entry: e.Finished | e.Faulted | e.Prompted) -> Usage | None:
    if not isinstance(entry, e.Faulted) and entry.reply:
        return entry.reply.usage
    return entry.fault.usage if not isinstance(entry, e.Finished) and entry.fault else None


def trace(checkpoints: Iterable[Checkpoint], options: TraceOptions = _DEFAULTS) -> list[Span]:
    """A session's finished spans, in the order that they are sent. A fork's don't include its source's."""
    tracer = Tracer(options)
    spans: list[Span] = []
    for checkpoint in checkpoints:
        if any(isinstance(entry, e.Forked) for entry in checkpoint.entries):
            spans = []
        spans += tracer.feed(checkpoint)
    return spans
