"""What a step or a tool may return, besides its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Final

from threadline.logic.programs.options import Approval, Duration

StepRef = str | Callable[..., Any]  # a step's function, or its name

NO_DEFAULT: Final[Any] = object()


@dataclass(frozen=True)
class Goto:
    """Run these steps next, instead of those that come `after` this one.

    `Goto([])` ends this branch, and `Goto(None)` the whole graph.

    Attributes:
        step: A step's function or name, or a list of them.
        update: Changes to the state, as a step would return them.
    """

    step: StepRef | Sequence[StepRef] | None
    update: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Ask:
    """Pause for a person. The step doesn't run again.

    From a tool or a mapped function, the answer is the result.

    Attributes:
        question: The text to show the person.
        into: The field that takes the answer.
        update: Changes to the state, as a step would return them.
        deadline: How long to wait. Default: for ever.
        default: The answer at the deadline. With none, the run is cancelled then.
        approval: Who must approve.
        covers: The fields that the approvers are shown. If one changes, their approvals are void.
    """

    question: str
    into: str | None = None
    _: KW_ONLY
    update: Mapping[str, Any] | None = None
    deadline: Duration | None = None
    default: Any = NO_DEFAULT
    approval: Approval | None = None
    covers: Sequence[str] = ()


@dataclass(frozen=True)
class Wait:
    """Pause until `notify` brings an event of this name, or take one that came early. Otherwise it is like `Ask`.

    Attributes:
        event: The event's name.
        into: The field that takes the event's value.
        update: Changes to the state, as a step would return them.
        deadline: How long to wait. Default: for ever.
        default: The value at the deadline. With none, the run is cancelled then.
    """

    event: str
    into: str | None = None
    _: KW_ONLY
    update: Mapping[str, Any] | None = None
    deadline: Duration | None = None
    default: Any = NO_DEFAULT


@dataclass(frozen=True)
class Sleep:
    """Pause until a time. No process is held meanwhile.

    Attributes:
        until: How long, or a datetime that has a time zone.
        update: Changes to the state, as a step would return them.
    """

    until: Duration | datetime
    _: KW_ONLY
    update: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Abort:
    """Stop as a cancel does, running each finished step's undo, newest first. In a mapped graph, stop that item.

    Attributes:
        reason: Why, for the journal.
        update: Changes to the state, as a step would return them.
    """

    reason: str = ""
    _: KW_ONLY
    update: Mapping[str, Any] | None = None


Pause = Ask | Wait | Sleep
