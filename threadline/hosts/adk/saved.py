"""What is saved of an ADK session."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from threadline.hosts.adk.events import state_after

APP, USER = "app:", "user:"
_LATE_CALLS = 100


@dataclass(frozen=True)
class Leg:
    """One run of ADK's runner, which hasn't ended. It begins with a message or with the answer to an ask."""

    id: str
    start: int  # how many of the session's events came before it
    message: Any
    replies: list[list[str]] = field(default_factory=list)  # its `Trail`
    written: dict[str, int] = field(default_factory=dict)  # how often it has written each `user:` and `app:` key
    edits: dict[str, dict[str, Any]] = field(default_factory=dict)  # state that was set after so many of its events
    user: str | None = None  # whose state it runs on
    found: dict[str, dict[str, list[Any]]] = field(default_factory=dict)  # likewise, what other sessions had written
    early: dict[str, Any] = field(default_factory=dict)  # state that calls have written, and no event has yet
    begun: dict[str, list[str]] = field(default_factory=dict)  # each call's name, and the level that made it
    responses: dict[str, Any] = field(default_factory=dict)  # of the model's calls, as callbacks left them
    nodes: list[list[str]] = field(default_factory=list)  # each run's scope, id, and what it was given
    asked_again: dict[str, int] = field(default_factory=dict)  # by model step, the replies that broke a schema


@dataclass(frozen=True)
class Saved:
    """All in their saved forms. During a leg, `state` and `shared` are as it found them."""

    app: str
    events: list[dict[str, Any]] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)  # the `user:` and `app:` state
    leg: Leg | None = None
    arguments: dict[str, Any] = field(default_factory=dict)  # of calls that await confirmation, after callbacks
    rewritten: bool = False  # an edit of its messages has ended a leg
    late: list[str] = field(default_factory=list)  # calls of cancelled turns, which may yet write state
    cut_off: list[str] = field(default_factory=list)  # what it was in the middle of when it was imported

    @classmethod
    def load(cls, form: dict[str, Any]) -> Self:
        return replace(cls(**form), leg=form["leg"] and Leg(**form["leg"]))

    def dump(self) -> dict[str, Any]:
        return vars(self) | {"leg": self.leg and dict(vars(self.leg))}

    def settled(self) -> Self:
        """With the leg over, as far as it got."""
        if self.leg is None:
            return self
        state = state_after(self.state, self.events[self.leg.start :]) | self.leg.early
        return replace(self, state={key: value for key, value in state.items() if not is_shared(key)}, leg=None)

    def dropped(self) -> Self:
        """With the leg over before its end."""
        calls = [key for key in self.leg.begun if key not in self.leg.responses] if self.leg else []
        return replace(self.settled(), late=[*self.late, *calls][-_LATE_CALLS:])


def is_shared(key: str) -> bool:
    return key.startswith((APP, USER))
