"""What is saved of an ADK session."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from threadline.hosts.adk.events import state_after

APP, USER = "app:", "user:"


@dataclass(frozen=True)
class Leg:
    """One run of ADK's runner, which hasn't ended. It begins with a message or with the answer to an ask."""

    id: str
    start: int  # how many of the session's events came before it
    message: Any
    replies: list[list[str]] = field(default_factory=list)  # its `Trail`
    written: dict[str, int] = field(default_factory=dict)  # how often it has written each `user:` and `app:` key
    edits: dict[str, dict[str, Any]] = field(default_factory=dict)  # state that was set after so many of its events


@dataclass(frozen=True)
class Saved:
    """All in their saved forms. During a leg, `state` and `shared` are as it found them."""

    app: str
    events: list[dict[str, Any]] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)  # the `user:` and `app:` state
    leg: Leg | None = None
    arguments: dict[str, Any] = field(default_factory=dict)  # by id, of calls that await confirmation, after callbacks
    rewritten: bool = False  # an edit of its messages has ended a leg

    @classmethod
    def load(cls, form: dict[str, Any]) -> Self:
        return replace(cls(**form), leg=form["leg"] and Leg(**form["leg"]))

    def dump(self) -> dict[str, Any]:
        return vars(self) | {"leg": self.leg and dict(vars(self.leg))}

    def settled(self) -> Self:
        """With the leg over, as far as it got."""
        if self.leg is None:
            return self
        state = state_after(self.state, self.events[self.leg.start :])
        return replace(self, state={key: value for key, value in state.items() if not is_shared(key)}, leg=None)


def is_shared(key: str) -> bool:
    return key.startswith((APP, USER))
