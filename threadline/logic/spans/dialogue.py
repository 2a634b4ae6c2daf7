"""What a trace needs to know of a conversation: which agent has it, and who sent what. It holds no text."""

from dataclasses import dataclass, field

from threadline.journal import entries as e
from threadline.logic.spans import builder as describe
from threadline.logic.spans.span import Value


@dataclass
class Dialogue:
    agent: str = ""  # the one that has the session's own
    senders: dict[int, dict[str, Value | None]] = field(default_factory=dict)  # of those that may join, by number
    _count: int = 0  # of messages
    _hands_off: bool = False

    def follow(self, entry: e.Entry) -> None:
        match entry:
            case e.Opened():
                self.agent = entry.program
            case e.Defined():
                self._hands_off |= any(found.handoffs for found in (entry.definition, *entry.definition.agents))
            case e.HandedOff(thread=e.MAIN):
                self.agent = entry.agent
            case e.Received():
                self._count += 1
                if entry.answers or entry.if_busy == "steer":
                    self.senders[self._count] = describe.sender(entry)

    def owner(self, planned: e.Planned) -> dict[str, Value | None]:
        """Without handoffs the span above says whose step it is, and spans that were sent already must not change."""
        return {"gen_ai.agent.name": planned.agent} if self._hands_off else {}
