"""The shape of a trace: which spans a checkpoint finishes, and whose children they are.

No backend updates a span, so each is made once, when its end is in the journal. Only legs stay open between
checkpoints, and all of them close when the session rests. An agent, subgraph, map or item gets a leg only when
something happens in it, so one that goes on waiting costs nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile

from threadline.journal import entries as e, ids
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import AskDecision, OpenAsk, Usage
from threadline.journal.values import as_text
from threadline.logic.spans import builder as describe
from threadline.logic.spans.builder import SpanBuilder
from threadline.logic.spans.content import Content, Texts
from threadline.logic.spans.dialogue import Dialogue
from threadline.logic.spans.outline import Outline, Where
from threadline.logic.spans.span import Span, SpanLink, TraceOptions, Value, label_attributes, root_span_id
from threadline.logic.waits import decision

_DEFAULTS = TraceOptions()


@dataclass(slots=True)
class _Open:
    """A span that has begun: a leg, the part of a leg that a step holds, or an attempt."""

    id: str
    parent: str | None
    turn: int
    builder: SpanBuilder
    start: datetime
    end: datetime  # the latest that is known
    usage: Usage | None = None
    leg: str | None = None  # of a hosted call, whose parent is an attempt, the leg that its usage counts in
    inner: dict[str, None] = field(default_factory=dict)  # of a leg, the steps whose legs are open in it


@dataclass(slots=True)
class _Wait:
    ask: OpenAsk
    where: Where
    texts: Texts
    votes: list[AskDecision] = field(default_factory=list)
    escalated: bool = False


@dataclass
class _Session:
    """What belongs to one trace. A fork begins with a new one."""

    id: str = ""
    trace_id: str = ""
    rooted: set[str] = field(default_factory=set)  # the traces of this turn whose roots are made
    legs: dict[str, _Open] = field(default_factory=dict)  # by the step that holds it, or MAIN
    legs_by_id: dict[str, _Open] = field(default_factory=dict)
    attempts: dict[str, _Open] = field(default_factory=dict)  # by step
    tried: set[str] = field(default_factory=set)  # steps that have had an attempt, and have no result yet
    waits: dict[str, _Wait] = field(default_factory=dict)


class Tracer:
    """Feed it a journal's checkpoints in order. For a fork, the source's spans come first."""

    def __init__(self, options: TraceOptions = _DEFAULTS) -> None:
        self._options = options
        self._content = Content(options) if options.content else None
        self._session = _Session()
        self._program = self._kind = self._version = ""
        self._tools: set[str] = set()
        self._labels: dict[str, Value] = {}
        self._callers: list[SpanLink] = []  # of this checkpoint's signals, for the leg that they set going
        self._turn = 0
        self._active = False
        self._outline, self._dialogue = Outline(), Dialogue()
        self._spans: list[Span] = []
        self._count = 0  # of ids made in this checkpoint

    def feed(self, checkpoint: Checkpoint) -> list[Span]:
        """The spans that this checkpoint finishes."""
        self._checkpoint, self._spans, self._count = checkpoint, [], 0
        for index, entry in enumerate(checkpoint.entries):
            texts = self._content.take(entry, checkpoint) if self._content else {}
            if isinstance(entry, e.Decided | e.Resumed | e.Aborted | e.Forked):
                self._callers += describe.caller(entry)
            self._follow_session(entry, index, texts)
            self._follow_waits(entry, texts)
            self._follow_steps(entry, texts)
            self._dialogue.follow(entry)
        if checkpoint.status != "running":
            self._close_leg(e.MAIN, checkpoint.status, resting=True)
        elif self._active:
            self._leg(e.MAIN).builder.link(self._callers)
        self._callers = []
        return self._spans

    def _follow_session(self, entry: e.Entry, index: int, texts: Texts) -> None:
        match entry:
            case e.Opened():
                self._program, self._kind = entry.program, entry.kind
                self._labels = label_attributes(entry.labels)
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
                self._leg(e.MAIN).builder.sent(entry).link(self._dialogue.next_caller()).add(texts)
            case e.TurnEnded():
                self._leg(e.MAIN).builder.add(texts)
                self._close_leg(e.MAIN, "ok")
                self._active = False
                self._outline.finished.clear()
            case e.Received() if self._active or entry.history:
                self._mark(describe.received(entry), entry, {} if entry.history else texts)
            case e.Joined():
                queued = self._dialogue.queue[entry.message]
                self._callers += queued.caller
                self._mark(describe.joined(entry).add(queued.sender).link(queued.caller), entry, texts)
            case e.HandedOff():
                giver = self._outline.steps[entry.step].planned.agent if entry.step else self._dialogue.agent
                self._mark(describe.handoff(entry, giver), entry, texts)
            case e.Saved() if handoff := self._dialogue.handoff(entry):
                self._mark(describe.handoff(handoff, describe.label(self._dialogue.agent)), handoff, texts)
            case e.Migrated():
                if entry.frame in self._outline.fitted:  # the first only records the state's shape
                    self._mark(SpanBuilder("state migrated", "mark", self._fields_after(index)), entry, texts)
                self._outline.fitted.add(entry.frame)
            case _ if mark := describe.mark(entry, self._options):
                if isinstance(entry, e.Edited):
                    mark.add(self._fields_after(index))
                self._mark(mark, entry, texts)

    def _follow_waits(self, entry: e.Entry, texts: Texts) -> None:
        waits = self._session.waits
        match entry:
            case e.Asked():
                waits[entry.ask.id] = _Wait(entry.ask, self._outline.where(entry.ask.step or entry.frame), texts)
            case e.Decided():
                self._wait(entry, texts)
            case e.Voted():
                wait = waits[entry.ask]
                wait.votes.append(decision(wait.ask, entry, self._checkpoint.at))
                self._mark(describe.vote(wait.ask, wait.votes).add(wait.where), entry, texts)
            case e.Escalated():
                wait = waits[entry.ask]
                wait.escalated = True
                self._mark(describe.escalation(wait.ask).add(wait.where), entry, texts)
            case e.EventRefused():
                builder = SpanBuilder("event refused", "mark", {"threadline.wait.id": entry.ask})
                self._mark(builder.add(waits[entry.ask].where), entry, texts)

    def _follow_steps(self, entry: e.Entry, texts: Texts) -> None:
        match entry:
            case e.Planned():
                self._plan(entry)
            case e.ThreadOpened() | e.FrameOpened() | e.MapOpened():
                self._outline.open(entry)
                self._leg(entry.step).builder.add(texts)
            case e.Attempted():
                self._attempt(entry, texts)
            case e.Finished() | e.Faulted():
                self._end_attempt(entry, texts)
            case e.Stopped() if attempt := self._session.attempts.get(entry.step):
                attempt.builder.add(describe.stopped(entry))
            case e.Prompted() | e.MemoryUsed() | e.Called():
                self._call(entry, texts)
            case e.Settled():
                self._settle(entry, texts)
            case e.GaveUp():
                self._give_up(entry)
            case e.Resumed() | e.Forked():
                self._outline.failing.clear()
            case e.Aborted():
                self._stop(entry.scope, entry.keeps)
            case e.Reset():
                self._stop(entry.step, [])
                self._close_leg(entry.step, "cancelled")
                self._outline.reset(entry.step)
            case e.Cancelled():
                self._session.tried.clear()
                self._stop(e.MAIN, [])
                self._close_leg(e.MAIN, "interrupted" if entry.interrupted else "cancelled")
                outline = self._outline
                self._active, self._outline = (
                    False,
                    Outline(fitted=outline.fitted & {e.MAIN}, undoable=outline.undoable),
                )

    # The session

    def _begin(self, entry: e.Opened | e.Forked, links: tuple[SpanLink, ...]) -> None:
        self._session = _Session(entry.session, entry.trace_id, {entry.trace_id})
        builder = SpanBuilder(f"session {self._program}", "session", links=links).sent(entry)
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
        for definition in (entry.definition, *entry.definition.graphs):
            self._outline.undoable.update(step.name for step in definition.steps if step.undo)
        before, self._version = self._version, entry.version
        if before:
            versions = {"threadline.version.before": before, "threadline.version": entry.version}
            self._mark(SpanBuilder("definition changed", "mark").add(versions), entry, {})

    def _fields_after(self, index: int) -> dict[str, Value | None]:
        entries = self._checkpoint.entries
        later = (entries[after] for after in range(index + 1, len(entries)))
        fields: dict[str, None] = {}
        for entry in takewhile(lambda entry: isinstance(entry, e.Changed | e.Saved), later):
            if isinstance(entry, e.Changed):
                fields[entry.field] = None
            elif isinstance(entry, e.Saved) and self._dialogue.is_changed_by(entry):
                fields["messages"] = None
        return {"threadline.fields": tuple(fields) or None}

    def _mark(self, builder: SpanBuilder, entry: e.Entry, texts: Texts) -> None:
        inner = entry.scope if isinstance(entry, e.Aborted) else entry.frame if isinstance(entry, e.Framed) else None
        inner = entry.thread if isinstance(entry, e.HandedOff) else inner
        leg = self._leg(inner) if inner else self._session.legs.get(e.MAIN)
        builder.add(self._outline.where(entry.step if isinstance(entry, e.Late | e.Rechecked | e.RetrySet) else inner))
        if not isinstance(entry, e.Received):  # whose caller belongs to the turn that it begins or joins
            builder.link(describe.caller(entry))
        self._emit(self._open(builder.add(describe.sender(entry)).add(texts), leg.id if leg else self._root()))

    def _wait(self, entry: e.Decided, texts: Texts) -> None:
        opened = self._session.waits.pop(entry.ask)
        ask = opened.ask
        # The sender's clock can be anything, but the decision came between the ask and this checkpoint.
        now = self._checkpoint.at
        sent_at = entry.sent_at if entry.sent_at and entry.sent_at.tzinfo else now
        decided_at = max(ask.asked_at, min(sent_at, now))
        if ask.for_people:
            builder = describe.wait(ask, entry, decided_at).add(describe.approvers(ask, opened.votes, entry))
            builder.attributes["threadline.ask.escalated"] = opened.escalated or None
        else:
            builder = describe.pause(ask, entry, decided_at)
        wait = self._open(builder.add(opened.where).add(opened.texts).add(texts), self._root())
        if not self._options.per_turn:
            wait.start, wait.end = ask.asked_at, decided_at
        self._emit(wait)

    # Legs

    def _leg(self, holder: str) -> _Open:
        """The open leg of the session, or of a step that holds others. After a pause, a new one and those around it."""
        session = self._session
        if holder not in session.legs:
            if holder == e.MAIN:
                leg = self._open(describe.program(self._program, self._kind, "leg"), self._root())
            else:
                planned = self._outline.steps[holder].planned
                builder = describe.holder(planned, self._outline.programs.get(holder, ""))
                outer = self._leg(planned.parent)
                outer.inner[holder] = None
                leg = self._open(builder.add(self._outline.where(holder)), outer.id)
            session.legs[holder] = session.legs_by_id[leg.id] = leg
        return session.legs[holder]

    def _close_leg(self, holder: str, outcome: str, resting: bool = False) -> None:
        session, outline = self._session, self._outline
        if not (leg := session.legs.get(holder)):
            return
        for inner in list(leg.inner):
            self._close_leg(inner, outcome, resting)
        del session.legs[holder], session.legs_by_id[leg.id]
        if outer := session.legs_by_id.get(leg.parent or ""):
            del outer.inner[holder]
        if holder == e.MAIN:
            leg.builder.link(self._callers)
            self._callers = []
        step = outline.steps.get(holder)
        if resting and step and (step.items or step.traits.opens_map):
            # Items fail and wait each on its own, whatever the session's status, and may have paused long before it.
            outcome, error = "failed" if holder in outline.failing else "waiting", "item_failed"
        else:
            leg.end, error = max(leg.end, self._checkpoint.at), "session_failed" if resting else "step_failed"
        leg.builder.add({"threadline.version": self._version or None}).ended(outcome)
        if holder in outline.counts:
            leg.builder.add(outline.progress(holder, paused=resting))
        if leg.usage:
            leg.builder.add(describe.totals(leg.usage))
        if outcome == "failed":
            leg.builder.failed(error)
        self._emit(leg)

    def _stop(self, scope: str, keeps: list[str]) -> None:
        """End the legs inside a frame, but for those around a step that is seen through."""
        for step in self._outline.stop(scope, keeps):
            if step.id in self._outline.counts and not step.items:  # so that its last span doesn't say that items wait
                self._leg(step.id)
        self._close_stopped(scope)

    def _close_stopped(self, holder: str) -> None:
        for inner in list(leg.inner) if (leg := self._session.legs.get(holder)) else ():
            if inner in self._outline.unfinished:
                self._close_stopped(inner)
            else:
                self._close_leg(inner, "cancelled")

    # Steps

    def _plan(self, entry: e.Planned) -> None:
        if entry.inline:  # its framework has found the tool, which the definition may not list
            agent = entry.agent and describe.label(entry.agent)
            entry = entry.model_copy(update={"name": describe.label(entry.name), "agent": agent})
        elif entry.traits.calls_tool and entry.name not in self._tools:
            entry = entry.model_copy(update={"name": describe.made_up(entry.name, self._options)})
        self._outline.plan(entry)
        if entry.traits.background and (wait := self._session.waits.get((entry.arguments or {}).get("id", ""))):
            self._outline.hooks[entry.step] = wait.where
        if entry.traits.pauses:
            hosts = (span.id for id, span in self._session.attempts.items() if self._outline.steps[id].traits.hosts)
            self._emit(self._open(describe.step(entry, "mark"), next(hosts, None) or self._parent(entry)))

    def _parent(self, planned: e.Planned) -> str:
        """A hook runs while the session rests, so it belongs to no leg."""
        if planned.traits.background:
            return self._root()
        return self._leg(planned.parent).id

    def _attempt(self, entry: e.Attempted, texts: Texts) -> None:
        self._session.tried.add(entry.step)
        planned, at = self._outline.steps[entry.step].planned, self._checkpoint.at
        builder = describe.step(planned, "attempt", entry.model).add(self._outline.where(entry.step)).add(texts)
        builder.add({"threadline.attempt": entry.attempt, "threadline.task_queue": entry.task_queue})
        builder.add({"threadline.batch": entry.batch}).add(self._dialogue.owner(planned))
        id = ids.attempt_span_id(self._session.trace_id, entry.step, entry.attempt)
        attempt = self._session.attempts[entry.step] = _Open(id, self._parent(planned), self._turn, builder, at, at)
        if entry.within:
            attempt.leg = attempt.parent
            attempt.parent = ids.attempt_span_id(self._session.trace_id, *ids.split_attempt_id(entry.within))

    def _end_attempt(self, entry: e.Finished | e.Faulted, texts: Texts) -> None:
        is_check = entry.step in self._outline.steps and self._outline.steps[entry.step].traits.checks
        if isinstance(entry, e.Finished) and entry.question and entry.question.is_result:
            self._outline.steps[entry.step].question = entry.question
            self._outline.mend(entry.step)
        elif isinstance(entry, e.Finished):
            self._outline.end(entry.step)
            self._session.tried.discard(entry.step)
        if (attempt := self._session.attempts.pop(entry.step, None)) is None:
            return  # a late result, which has a span already
        builder = attempt.builder.add(texts).ended(str(attempt.builder.attributes.get("threadline.outcome") or "ok"))
        if isinstance(entry, e.Faulted):
            builder.faulted(entry.fault, entry.ended_at, self._options)
        elif is_check:
            builder.judged(entry)
        elif entry.reply:
            builder.replied(entry.reply)
        elif entry.error:
            builder.failed("ToolError", self._options.shown(as_text(entry.value)))
        elif entry.abort is not None:
            builder.ended("aborted")
        elif entry.goto is not None:
            builder.attributes["threadline.goto"] = tuple(entry.goto)
        attempt.start, attempt.end = entry.started_at, entry.ended_at
        self._emit(attempt, _usage(entry))

    def _call(self, entry: e.Prompted | e.MemoryUsed | e.Called, texts: Texts) -> None:
        if isinstance(entry, e.Prompted):
            builder, usage = describe.prompt(entry, self._options), _usage(entry)
        elif isinstance(entry, e.Called):
            builder, usage = describe.call(entry, self._options), None
        else:
            builder, usage = describe.memory(entry), None
        builder.add(self._outline.where(entry.step))
        builder.add({"threadline.step": entry.step, "threadline.attempt": entry.attempt}).add(texts)
        call = self._open(builder, ids.attempt_span_id(self._session.trace_id, entry.step, entry.attempt))
        call.start, call.end = entry.started_at, entry.ended_at
        if attempt := self._session.attempts.get(entry.step):
            call.turn = attempt.turn
            if usage:
                attempt.usage = usage + (attempt.usage or Usage())
        self._emit(call)

    def _give_up(self, entry: e.GaveUp) -> None:
        step = self._outline.steps[entry.step]
        if not step.items:  # the session fails with it, which has a mark
            return
        self._outline.fail(step.id)
        builder = SpanBuilder(f"gave up {step.name}", "mark", describe.identity(step.planned))
        builder.add(self._outline.where(step.id)).failed("item_failed", self._options.shown(entry.error))
        self._emit(self._open(builder, self._parent(step.planned)))

    def _settle(self, entry: e.Settled, texts: Texts) -> None:
        step, tried = self._outline.steps[entry.step], self._session.tried
        planned, where = step.planned, self._outline.where(entry.step)
        if step.opened:
            self._leg(entry.step).builder.add(texts)
            self._close_leg(entry.step, "ok" if entry.cause in ("agent", "graph", "map") else entry.cause)
        if step.traits.hosts or step.traits.pauses:  # the attempt's span, or the wait's, has said it all
            pass
        elif entry.cause == "failed":
            what = "gave up" if entry.step in self._outline.kept else "on_error"
            builder = SpanBuilder(f"{what} {planned.name}", "mark", describe.identity(planned)).add(where)
            self._emit(self._open(builder.add(texts), self._parent(planned)))
        elif entry.step in tried or step.question:  # its attempts are the calls, so this must not count as one
            builder = SpanBuilder(f"settled {planned.name}", "mark", describe.identity(planned)).add(where).add(texts)
            self._emit(self._open(builder.ended(entry.cause), self._parent(planned)))
        elif not step.opened:
            builder = describe.step(planned, "settled").add(where).add(texts).add(self._dialogue.owner(planned))
            if entry.cause == "invalid":
                builder.failed("invalid_call", self._options.shown(as_text(entry.value)))
            self._emit(self._open(builder.ended(entry.cause), self._parent(planned)))
        tried.discard(entry.step)
        self._outline.end(entry.step, aborted=entry.cause == "aborted")

    # Spans

    def _open(self, builder: SpanBuilder, parent: str) -> _Open:
        self._count += 1
        id, at = ids.span_id(self._session.trace_id, self._checkpoint.seq, self._count), self._checkpoint.at
        return _Open(id, parent, self._turn, builder, at, at)

    def _emit(self, span: _Open, usage: Usage | None = None) -> None:
        session, builder, seq = self._session, span.builder, self._checkpoint.seq
        end = max(span.start, span.end)  # the two can come from different machines' clocks
        if leg := session.legs_by_id.get(span.leg or span.parent or ""):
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
            **self._labels,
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
