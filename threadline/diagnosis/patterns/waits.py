"""`stuck`: an ask or a failure that has been left far longer than is usual, or a deadline that nothing acts on."""

import math
from collections.abc import Sequence
from datetime import datetime

from threadline.diagnosis.findings import Finding, Place
from threadline.diagnosis.journal import Journal
from threadline.journal import entries as e
from threadline.journal.records import Record
from threadline.journal.values import brief
from threadline.logic.words import rough_duration

MIN_STUCK_SECONDS = 15 * 60.0  # seconds
MIN_SAMPLE = 10
SAMPLE = 200

_FAILURE = "failure"
_NOUNS = {"sleep": "A sleep has lasted", "event": "A wait for an event has lasted"}  # no person ends these
_DAY = 24 * 3600.0


class Wait(Record):
    """An ask or a failure until a person ended it, or a sleep or a wait for an event until its deadline."""

    place: Place
    kind: str  # an ask's, or "failure"
    step: str | None
    ask: str | None = None
    about: str
    deadline: datetime | None = None
    seconds: float | None = None  # None while it lasts

    @property
    def topic(self) -> str:
        """Waits of one program and topic are each other's baseline."""
        return self.kind if self.kind == _FAILURE else f"{self.kind} {self.step or ''}"


def waits(journal: Journal) -> list[Wait]:
    """Those that a person ended, and those that still last."""
    ended: list[Wait] = []
    lasting: dict[str, Wait] = {}
    gave_up = None
    for event in filter(journal.own, journal.events):
        entry = event.entry
        if isinstance(entry, e.Asked) and (entry.ask.for_people or entry.ask.deadline):
            ask = entry.ask
            lasting[ask.id] = Wait(
                place=journal.place(event),
                kind=ask.kind,
                step=ask.tool,
                ask=ask.id,
                about=(f"In {ask.place}: " if ask.place else "") + brief(ask.question, 200),
                deadline=ask.deadline,
            )
        elif isinstance(entry, e.GaveUp):
            gave_up = event.name
        elif isinstance(entry, e.Failed):
            since = lasting[_FAILURE].place if _FAILURE in lasting else journal.place(event)  # as more items fail
            lasting[_FAILURE] = Wait(place=since, kind=_FAILURE, step=gave_up, about=brief(entry.error, 400))
            gave_up = None
        elif isinstance(entry, e.Decided | e.Resumed | e.Cancelled | e.Aborted) and not getattr(entry, "scope", ""):
            wait = lasting.pop(entry.ask if isinstance(entry, e.Decided) else _FAILURE, None)
            if wait and wait.kind not in _NOUNS and not (isinstance(entry, e.Decided) and entry.expired):
                seconds = ((entry.sent_at or event.checkpoint.at) - wait.place.at).total_seconds()
                ended.append(wait.model_copy(update={"seconds": max(seconds, 0.0)}))
    return [*ended, *lasting.values()]


class Usual:
    """How long the waits of one topic take, and so when one is stuck."""

    def __init__(self, topic: str, seconds: Sequence[float], limit: float | None = None) -> None:
        self.sample = len(seconds)
        self.percentile_95 = sorted(seconds)[math.ceil(0.95 * self.sample) - 1] if self.sample >= MIN_SAMPLE else None
        self.given = limit is not None
        if limit is None and self.percentile_95 is not None:
            limit = max(MIN_STUCK_SECONDS, 3 * self.percentile_95)
        self.limit = limit if limit is not None else _DAY if topic == _FAILURE else 3 * _DAY


def stuck(wait: Wait, usual: Usual, now: datetime) -> Finding | None:
    """An ask with a deadline looks after itself, unless that has passed and no worker has acted on it."""
    waited = (now - wait.place.at).total_seconds()
    if wait.deadline and (now - wait.deadline).total_seconds() > MIN_STUCK_SECONDS:
        why = "Its deadline has passed, so check that a worker is running."
    elif waited <= usual.limit or wait.kind in _NOUNS or (wait.deadline and not usual.given):
        return None
    elif usual.percentile_95 is None or usual.given:
        why = f"The limit is {rough_duration(usual.limit)}."
    else:
        why = f"95% of the last {usual.sample} like it ended within {rough_duration(usual.percentile_95)}."
    what = _NOUNS.get(wait.kind) or (f"Ask {wait.ask} has been open" if wait.ask else "The session has been failed")
    return wait.place.finding(
        "stuck",
        f"{what} for {rough_duration(waited)}. {why} {wait.about}",
        wait.step,
        wait.ask or _FAILURE,
        ask=wait.ask,
        waited=round(waited, 3),
        limit=usual.limit,
        usual=usual.percentile_95,
        sample=usual.sample,
    )
