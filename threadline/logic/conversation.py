"""The part of the fold that is about messages: their queue, their checks, their turns, and which agent has them.

A message that a check will judge is held outside its thread until then, so that no model or reader gets it early.
"""

from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from threadline.journal import entries as e
from threadline.journal.records import Definition, Message
from threadline.logic.process import Process
from threadline.logic.step import Step
from threadline.logic.thread import Held, Thread
from threadline.logic.turns import Turn, Turns


@dataclass(kw_only=True)
class Queued(Held):
    """A message that waits for a turn."""

    number: int
    entry: e.Received
    turn: Turn
    asker: str | None = None  # the step whose question it answers
    thread: str = e.MAIN  # where the images of its answer go


@dataclass(kw_only=True)
class Conversation(Process):
    definition: Definition | None = None
    turns: int = 0
    active: bool = False  # a turn has started and not ended
    reply: str | None = None
    output: Any = None
    senders: Turns = field(default_factory=Turns)
    inbox: deque[Queued] = field(default_factory=deque)
    urgent: dict[int, Queued] = field(default_factory=dict)  # those of the inbox that steer, interrupt or answer
    message_count: int = 0

    @property
    def queue(self) -> deque[Message]:
        return deque(queued.message for queued in self.inbox)

    @property
    def agent(self) -> str | None:
        """The one that has the session's conversation."""
        return self.threads[e.MAIN].agent if e.MAIN in self.threads else None

    def agent_definition(self, name: str) -> Definition | None:
        known = [self.definition, *self.definition.agents] if self.definition else []
        return next((definition for definition in known if definition.name == name), None)

    def first_urgent(self, if_busy: str, thread: str | None = None) -> Queued | None:
        """One that answers an open question does only that."""
        others = (queued for queued in self.urgent.values() if queued.entry.answers not in self.asks)
        return next((q for q in others if q.entry.if_busy == if_busy and thread in (None, self.thread_for(q))), None)

    def thread_for(self, queued: Queued) -> str:
        """An answer, and its images, go to the agent that asked."""
        if (ask := self.asks.get(queued.entry.answers or "")) and ask.step:
            return self.steps[ask.step].planned.thread or e.MAIN
        return queued.thread if queued.thread in self.threads else e.MAIN

    def is_answered(self, ask: str) -> bool:
        """By a message that came in time and is still to be judged, so that the deadline has to wait."""
        return any(queued.entry.answers == ask for queued in self.urgent.values())

    def has_check(self, thread: Thread, role: str) -> bool:
        definitions = filter(None, map(self.agent_definition, thread.checked_by))
        return any(found.check_input if role == "user" else found.check_output for found in definitions)

    def needs_check(self, thread: Thread, held: Held) -> bool:
        message = held.message
        judged = message.role == "user" or (message.role == "assistant" and message.content.strip() != "")
        return judged and not held.passed and self.has_check(thread, message.role)

    def judged_by(self, check: Step) -> Held:
        number = (check.arguments or {}).get("message")
        return self.threads[check.planned.thread or e.MAIN].held[0] if number is None else self.urgent[number]

    def refuses_turn(self, check: Step) -> bool:
        """Whether a block ends its thread's turn. The message may be an earlier one, or one that was to join it."""
        held = self.threads[check.planned.thread or e.MAIN].held
        return len(held) == 1 and self.judged_by(check) is held[0]

    def admit(self, thread: Thread, held: Held) -> None:
        thread.held.append(Held(held.message, passed=not self.needs_check(thread, held)))
        thread.release()

    def _take(self, queued: Queued) -> Queued:
        self.inbox.remove(queued)
        self.urgent.pop(queued.number, None)
        return queued

    def _received(self, entry: e.Received, at: datetime, run: str) -> None:
        for message in entry.history:
            self.admit(self.threads[e.MAIN], Held(message, passed=message.role != "user"))
        self.message_count += 1
        queued = Queued(entry.message, number=self.message_count, entry=entry, turn=self.senders.new(entry.signal))
        queued.asker = self.asks[entry.answers].step if entry.answers else None
        self.inbox.append(queued)
        if entry.answers or entry.if_busy != "queue":
            self.urgent[queued.number] = queued

    def _asked(self, entry: e.Asked, at: datetime, run: str) -> None:
        super()._asked(entry, at, run)
        for queued in self.urgent.values() if entry.ask.by_message else ():
            if queued.entry.answers and queued.asker == entry.ask.step:  # a fork asks again
                queued.entry = queued.entry.model_copy(update={"answers": entry.ask.id})

    def start_turn(self, signal: str | None) -> None:
        queued = self._take(self.inbox[0]) if self.inbox else None
        self.turns += 1
        self.senders.start(self.turns, queued.turn if queued else self.senders.new(signal))
        self.active, self.reply, self.output = True, None, None
        if thread := self.threads.get(e.MAIN):
            thread.model_calls, thread.corrections, thread.refusal = 0, 0, None
            if queued:
                self.admit(thread, queued)

    def end_turn(self, output: Any, reply: str | None = None) -> None:
        self.active, self.output, thread = False, output, self.threads.get(e.MAIN)
        if thread:
            self.reply = (thread.refusal or thread.messages[-1].content) if reply is None else reply
        self.senders.latest.end(self.reply, output, blocked=bool(thread and thread.refusal))

    def cancel_turn(self, interrupted: bool) -> None:
        """Call this before its steps are dropped. Queued messages get no turn, but the model sees them in the next."""
        self.active = False
        self.senders.latest.cancel()
        if (thread := self.threads.get(e.MAIN)) is None:
            return
        # A reply that was never judged goes, and so does a message that its check fails on, or no turn could pass it.
        check = None if interrupted else self.check_step(e.MAIN)  # but only an operator drops a customer's words
        failed = self.judged_by(check) if check and check.gave_up else None
        if isinstance(failed, Queued):
            self._take(failed).turn.cancel()
        elif failed or (thread.held and thread.held[0].message.role == "assistant"):
            thread.held.popleft()
        thread.release()
        stays = self.first_urgent("interrupt") if interrupted else None
        while self.inbox and self.inbox[0] is not stays:
            self.admit(thread, queued := self._take(self.inbox[0]))
            queued.turn.cancel()
        if stays:
            del self.urgent[stays.number]

    def keep_reply(self, text: str) -> None:
        self.threads[e.MAIN].add(Message(role="assistant", content=text))
        self.senders.latest.reply = self.reply = text

    def _joined(self, entry: e.Joined, at: datetime, run: str) -> None:
        queued = self.urgent[entry.message]
        self.senders.join(queued.entry.signal)
        if entry.ask is None:
            self.threads[self.thread_for(queued)].add(self._take(queued).message)
        elif queued.message.images:  # which a call's result can't hold, so they follow it
            queued.thread = self.thread_for(queued)
            queued.message = queued.message.model_copy(update={"content": ""})
            queued.entry = queued.entry.model_copy(update={"if_busy": "steer", "answers": None, "signal": None})
        else:
            self._take(queued)

    def take_verdict(self, check: Step, entry: e.Finished) -> None:
        thread, held = self.threads[check.planned.thread or e.MAIN], self.judged_by(check)
        if not entry.blocked:
            held.passed = True
            if entry.value is not None:
                held.message = held.message.model_copy(update={"content": entry.value, "native": None})
            if entry.files:
                held.message = held.message.model_copy(update={"files": entry.files})
        elif isinstance(held, Queued):
            self._take(held).turn.end(entry.value, blocked=True)
        else:
            thread.refusal = entry.value if self.refuses_turn(check) else None
            if thread.held.popleft().message.role == "assistant":
                thread.add(Message(role="assistant", content=entry.value))
        thread.release()

    def hold_first_messages(self) -> None:
        """A worker that lacked the program took them in, and couldn't know that there is a check."""
        if (thread := self.threads.get(e.MAIN)) and thread.messages and self.has_check(thread, "user"):
            messages = thread.messages
            thread.replace([])
            for message in messages:
                self.admit(thread, Held(message, passed=message.role != "user"))

    def _thread_opened(self, entry: e.ThreadOpened, at: datetime, run: str) -> None:
        self.threads[entry.step] = Thread(entry.agent)
        self.admit(self.threads[entry.step], Held(entry.message))
        self.steps[entry.step].opened = True

    def _handed_off(self, entry: e.HandedOff, at: datetime, run: str) -> None:
        thread = self.threads[entry.thread]
        thread.next_agent = entry.agent
        if not thread.calls:
            thread.end_calls([])
