"""The test's own record of a session: what people were shown and sent, what the model said, and what ran.

It is worked out from the driver's reports, and never reads the engine's state. `promises.py` judges by it.
"""

import json
from contextlib import suppress
from dataclasses import dataclass

from tests.engine import programs

DECISIONS = ("approve", "reject", "answer")


@dataclass
class Work:
    """One tool call, model call or hook call, or one graph step in one run."""

    requested: dict | None = None  # the model's arguments
    attempts: int = 0
    finished: bool = False  # it ended with a result, or a person gave one
    result: str | None = None  # a tool's
    gated: bool = False  # it may run only with an approval
    asked_by_rule: bool = False
    approved: dict | None = None  # the arguments of the approval that stands
    refused: bool = False  # rejected or cancelled
    cut_off: bool = False  # it isn't idempotent, its outcome is unknown, and nobody has said to run it again
    left_for_resume: bool = False  # a graph step that was cut off, and then rejected


class Ledger:
    def __init__(self, program):
        self.program = program
        self.reports = []
        self.work = {}
        self.messages = []  # the texts that belong in the conversation, in order
        self.edited = False
        self.runs = 0  # of a graph
        self.requests = {}  # what the model was sent, by attempt
        self._begin_session()

    def _begin_session(self):
        self.signals = set()  # the ids that are used up
        self.asks = {}  # those that are open
        self.running = {}  # attempts by id, each with its work
        self.ended = {}  # the other attempts' work, by id

    def until(self, seq):
        """The ledger as it was at a checkpoint."""
        ledger = Ledger(self.program)
        for report in self.reports:
            if report.seq <= seq:
                ledger.add(report)
        return ledger

    def add(self, report):
        self.reports.append(report)
        # The three lists are about this decision alone.
        self.starting = []  # attempts, each with its work
        self.decisions = []  # (signal, the ask if it was open and not yet due, whether the signal was accepted)
        self.vanished = []  # asks that closed with no decision and no deadline
        self.cancelled = False
        self.ran = None  # the work of the attempt that ended
        if report.ending:
            self._note_ending(report.ending)
        if report.late:
            self._note_late(report)
        for signal in report.signals:
            if signal.id not in self.signals:
                self._note_signal(signal, signal.id in report.accepted)
        self._note_asks(report)
        self._note_attempts(report)

    def graph_step(self, name):
        return self.work.setdefault((self.runs, name), Work())

    def _work_of(self, attempt):
        if attempt.kind == "graph":
            return self.graph_step(attempt.name)
        if attempt.kind == "tool" and not attempt.rereads:
            return self.work[attempt.arguments["ref"]]
        key = (attempt.arguments["id"], attempt.name) if attempt.kind == "notify" else attempt.step
        return self.work.setdefault(key, Work())

    def _work_behind(self, ask):
        return self.work[ask.arguments["ref"]] if ask.arguments else self.graph_step(ask.tool)

    def _note_ending(self, ending):
        attempt, work = self.running.pop(ending.attempt.id)
        self.ran = self.ended[attempt.id] = work
        if not ending.fault:
            work.finished, work.result = True, ending.value
        elif ending.fault != "not started" and attempt.name in programs.NOT_IDEMPOTENT:
            work.cut_off = True
        for call in ending.calls:
            self.work[call.id] = Work()
            with suppress(ValueError):
                self.work[call.id].requested = json.loads(call.arguments)

    def _note_late(self, report):
        work = self.ended[report.late.attempt.id]
        if any(entry.type == "late" and entry.settles for entry in report.entries):
            work.finished, work.result = True, report.late.value
            asks = self.asks.items()
            self.asks = {id: ask for id, ask in asks if ask.step != report.late.attempt.step}

    def _note_signal(self, signal, accepted):
        name, payload = signal.name, signal.payload
        if name == "message":  # whatever the engine says
            accepted = self.program == programs.AGENT and bool(payload["text"])
        if name == "fork":
            self._note_fork()
        if accepted or not payload.get("message_id"):  # a refusal doesn't use up a message id
            self.signals.add(signal.id)
        if name in DECISIONS:
            self._note_decision(signal, accepted)
        if not accepted:
            return
        if name == "message":
            self.messages.append(payload["text"])
        elif name == "start":
            self.runs += 1
        elif name == "edit" and "messages" in payload["set"]:
            self._note_edit(payload["set"]["messages"])
        elif name == "cancel":
            self._note_cancel()
        elif name == "resume":
            for work in self.work.values():
                if work.left_for_resume:
                    work.cut_off = work.left_for_resume = False

    def _note_fork(self):
        """What hadn't finished starts afresh: attempts, asks and approvals lapse."""
        self._begin_session()
        for key, work in self.work.items():
            if not work.finished and not work.refused:
                self.work[key] = Work(work.requested)

    def _note_edit(self, conversation):
        """An edit replaces what had entered the conversation, and leaves the queue alone."""
        queued = self.reports[-2].view.queued
        kept = [message["content"] for message in conversation if message["role"] == "user"]
        self.messages, self.edited = kept + self.messages[len(self.messages) - queued :], True

    def _note_cancel(self):
        self.cancelled = True
        for work in self.work.values():
            work.refused = work.refused or not work.finished

    def _note_decision(self, signal, accepted):
        ask = self.asks.get(signal.payload["ask"])
        in_time = ask and not (ask.deadline and signal.at > ask.deadline)
        self.decisions.append((signal, ask if in_time and not self.cancelled else None, accepted))
        if ask and accepted:
            self._settle(self.asks.pop(ask.id), signal.name, signal.payload.get("arguments"))

    def _settle(self, ask, verdict, arguments=None):
        if ask.kind == "question":
            if verdict == "reject":
                self._note_cancel()
            return
        work = self._work_behind(ask)
        if verdict == "approve":
            work.approved, work.cut_off = arguments or ask.arguments, False
        elif verdict == "answer":
            work.finished = True
        elif ask.arguments:
            work.refused = True
        else:
            work.left_for_resume = True

    def _note_asks(self, report):
        shown = {ask.id: ask for ask in report.view.asks}
        resumed = any(signal.name == "resume" for signal in report.signals)
        for ask in [ask for ask in self.asks.values() if ask.id not in shown]:
            if ask.deadline and ask.deadline <= report.now:
                approves = ask.cause == "rule" and ask.tool in programs.APPROVED_AT_THE_DEADLINE
                self._settle(ask, "answer" if ask.into else "approve" if approves else "reject")
            elif not self.cancelled and not (resumed and ask.cause == "breakpoint"):
                self.vanished.append(ask)
        for ask in shown.values():
            if ask.id not in self.asks and ask.kind == "approval":
                work = self._work_behind(ask)
                work.gated, work.approved = True, None
                work.asked_by_rule |= ask.cause == "rule"
        self.asks = shown

    def _note_attempts(self, report):
        wanted = {attempt.id: attempt for attempt in report.attempts}
        for id in [id for id in self.running if id not in wanted]:
            self.ended[id] = self.running.pop(id)[1]
            self.ended[id].refused = True
        for id, attempt in wanted.items():
            if id in self.running:
                continue
            work = self._work_of(attempt)
            if work.requested and not work.attempts:
                work.gated |= programs.needs_approval(report.version, attempt.name, work.requested)
            if attempt.kind == "model":
                self.requests[report.view.id, *id] = attempt.messages
            work.attempts += 1
            self.running[id] = attempt, work
            self.starting.append((attempt, work))
