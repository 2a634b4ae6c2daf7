"""Which turn each message or start got, and how it ended, so that a sender is told of its own."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Turn:
    number: int | None = None  # None while its message is queued, and if that was cancelled or blocked there
    ended: bool = False
    cancelled: bool = False
    blocked: bool = False  # the reply is a check's
    reply: str | None = None
    output: Any = None

    def end(self, reply: str | None, output: Any = None, blocked: bool = False) -> None:
        self.ended, self.reply, self.output, self.blocked = True, reply, output, blocked

    def cancel(self) -> None:
        if not self.ended:
            self.ended = self.cancelled = True


@dataclass
class Turns:
    by_signal: dict[str, Turn] = field(default_factory=dict)
    latest: Turn = field(default_factory=Turn)

    def new(self, signal: str | None) -> Turn:
        turn = Turn()
        if signal:
            self.by_signal[signal] = turn
        return turn

    def start(self, number: int, turn: Turn) -> None:
        self.latest, turn.number = turn, number

    def join(self, signal: str | None) -> None:
        """Its sender shares the turn that is under way."""
        if signal in self.by_signal:
            self.by_signal[signal] = self.latest
