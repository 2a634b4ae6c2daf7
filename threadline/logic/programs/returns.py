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
    """

    step: StepRef | Sequence[StepRef] | None
    update: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Ask:
    """Pause for a person. The answer is written to the field `into`, and the step doesn't run again.

    At the deadline the answer is `default`. With no default, the run is cancelled.
    covers: the fields that the approvers are shown. If one changes, their approvals are void.
    From a tool or a mapped function, the answer is the result.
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
    """Pause until `notify` brings an event of this name, or take one that came early. Otherwise it is like `Ask`."""

    event: str
    into: str | None = None
    _: KW_ONLY
    update: Mapping[str, Any] | None = None
    deadline: Duration | None = None
    default: Any = NO_DEFAULT


@dataclass(frozen=True)
class Sleep:
    """Pause for so long, or until a time that has a time zone."""

    until: Duration | datetime
    _: KW_ONLY
    update: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Abort:
    """Stop as a cancel does, running each finished step's undo, newest first. In a mapped graph, stop that item."""

    reason: str = ""
    _: KW_ONLY
    update: Mapping[str, Any] | None = None


Pause = Ask | Wait | Sleep
