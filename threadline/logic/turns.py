"""Which turn each message or start got, and how it ended, so that a sender is told of its own."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Turn:
    number: int | None = None  # None while its message is queued, and if that was cancelled there
    ended: bool = False
    cancelled: bool = False
    reply: str | None = None
    output: Any = None


@dataclass
class Turns:
    by_signal: dict[str, Turn] = field(default_factory=dict)
    queued: deque[Turn] = field(default_factory=deque)
    latest: Turn = field(default_factory=Turn)

    def queue(self, signal: str | None) -> None:
        self.queued.append(self._new(signal))

    def start(self, number: int, signal: str | None) -> None:
        self.latest = self.queued.popleft() if self.queued else self._new(signal)
        self.latest.number = number

    def end(self, reply: str | None, output: Any) -> None:
        self.latest.ended, self.latest.reply, self.latest.output = True, reply, output

    def cancel(self) -> None:
        for turn in (self.latest, *self.queued):
            if not turn.ended:
                turn.ended = turn.cancelled = True
        self.queued.clear()

    def _new(self, signal: str | None) -> Turn:
        turn = Turn()
        if signal:
            self.by_signal[signal] = turn
        return turn
