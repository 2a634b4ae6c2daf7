"""What a trace needs to know of a conversation: which agent has it, and who sent what. It holds no text."""

from dataclasses import dataclass, field
from itertools import dropwhile

from threadline.journal import entries as e
from threadline.logic.spans import builder as describe
from threadline.logic.spans.span import SpanLink, Value


@dataclass(slots=True)
class Queued:
    """A message that has neither begun nor joined a turn."""

    sender: dict[str, Value | None]
    caller: tuple[SpanLink, ...]
    interrupts: bool
    has_images: bool


@dataclass
class Dialogue:
    agent: str = ""  # the one that has the session's own
    queue: dict[int, Queued] = field(default_factory=dict)  # by number. It follows the state's `inbox`.
    _checks: dict[str, int] = field(default_factory=dict)  # by step, the queued message that it judges
    _count: int = 0  # of messages
    _hands_off: bool = False
    _program: str = ""
    _has_own_agent: bool = False  # a hosted agent has the program's name
    _saved: int = 0  # how many messages a hosted framework has

    def follow(self, entry: e.Entry) -> None:
        match entry:
            case e.Opened():
                self.agent = self._program = entry.program
            case e.Defined():
                self._hands_off |= any(found.handoffs for found in (entry.definition, *entry.definition.agents))
            case e.HandedOff(thread=e.MAIN):
                self.agent = entry.agent
            case e.Saved():
                self.agent, self._saved = entry.agent or self._program, entry.keeps + len(entry.messages)
            case e.Planned() if entry.traits.prompts:
                self._has_own_agent |= entry.agent == self._program
            case e.Received():
                self._count += 1
                interrupts, has_images = entry.if_busy == "interrupt", bool(entry.message.images)
                self.queue[self._count] = Queued(describe.sender(entry), describe.caller(entry), interrupts, has_images)
            case e.TurnStarted() if self.queue:
                del self.queue[next(iter(self.queue))]
            case e.Joined() if entry.ask and self.queue[entry.message].has_images:  # they join after the answer
                self.queue[entry.message].interrupts = False
            case e.Joined():
                del self.queue[entry.message]
            case e.Planned(arguments={"message": int(number)}) if entry.traits.checks:
                self._checks[entry.step] = number
            case e.Finished() if entry.step in self._checks:
                number = self._checks.pop(entry.step)
                if entry.blocked:
                    del self.queue[number]
            case e.Cancelled():
                stay = dropwhile(lambda item: not item[1].interrupts, self.queue.items())
                self.queue = dict(stay) if entry.interrupted else {}
                self._checks.clear()

    def next_caller(self) -> tuple[SpanLink, ...]:
        """Of the message that gets the next turn."""
        return next((queued.caller for queued in self.queue.values()), ())

    def handoff(self, entry: e.Saved) -> e.HandedOff | None:
        """Until a framework names an agent, the program's name stands in for one."""
        if entry.agent in (None, self.agent) or (self.agent == self._program and not self._has_own_agent):
            return None
        return e.HandedOff(agent=describe.label(entry.agent or ""), step=entry.step)

    def is_changed_by(self, entry: e.Saved) -> bool:
        return bool(entry.messages) or entry.keeps < self._saved

    def owner(self, planned: e.Planned) -> dict[str, Value | None]:
        """Without handoffs the span above says whose step it is, and spans that were sent already must not change."""
        return {"gen_ai.agent.name": planned.agent} if self._hands_off or planned.inline else {}
