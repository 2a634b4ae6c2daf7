"""Legs: a session's work from one waking to the next rest. Drift is measured on them.

Whole turns would mislead. Those that wait for a person end late, so a new version would seem to have fewer.
A map counts as its average item, since the length of its list is the input's doing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from threadline.diagnosis.findings import Place
from threadline.diagnosis.journal import Event, Journal
from threadline.journal import entries as e
from threadline.journal.records import Record
from threadline.logic.forks import without_indexes
from threadline.logic.hosting import PAUSED

STEPS, ERRORS, INPUT, OUTPUT, CALLS = "steps", "errors", "input tokens", "output tokens", "calls of "


class Leg(Record):
    """A stretch of work, with its counts of steps, errors, tokens and calls."""

    place: Place  # where it began
    turn: int
    woken_by: str  # as in "message", "message to billing" and "approve refund". Legs are compared only with their like.
    after: str | None  # what the session resumed after, in words
    whole: bool  # False for the rest of a leg that a failure, a kill or a deploy cut in two
    basis: str  # the version whose legs it is held against: the one before, if it is the first after a deploy
    counts: dict[str, int]


@dataclass
class _Open:
    first: Event
    turn: int
    woken_by: str
    after: str | None
    whole: bool = True
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by place, less indexes
    items: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # likewise

    def count(self, event: Event) -> None:
        counts: Counter[str] = Counter()
        _count(counts, event)
        if counts:
            place = without_indexes(event.place, "[]")
            self.counts[place].update(counts)
            self.items[place].add(event.place)

    def totals(self) -> dict[str, int]:
        totals: dict[str, float] = defaultdict(float)
        for place, counts in self.counts.items():
            for measure, count in counts.items():
                totals[measure] += count / len(self.items[place])
        return {measure: round(total) for measure, total in totals.items()}


def legs(journal: Journal) -> Iterator[Leg]:
    """The session's own legs that have ended."""
    leg: _Open | None = None
    turn, woken_by, ran_under, deployed = 0, "message", "", False
    events, agent = journal.events, journal.program
    for index, event in enumerate(events):
        entry, checkpoint = event.entry, event.checkpoint
        cut = None
        if isinstance(entry, e.TurnStarted):
            turn, woken_by = turn + 1, "message" if agent == journal.program else f"message to {agent}"
            leg = _Open(event, turn, woken_by, None)
        elif isinstance(entry, e.Saved) or (isinstance(entry, e.HandedOff) and entry.thread == e.MAIN):
            agent = entry.agent or agent
        elif isinstance(entry, e.Joined) and not entry.ask:  # two messages' work would look like too much for one
            woken_by = "steer"
            leg = _Open(event, turn, woken_by, None, whole=False)
        elif isinstance(entry, e.Decided) and event.ask and entry.verdict != "withdraw":
            ask = event.ask
            after = f"the decision on {ask.id}" if ask.for_people else f"the {ask.kind} of {ask.tool}"
            if ask.kind != "unknown_outcome" and ask.cause not in ("limit", "breakpoint"):
                woken_by = f"{entry.verdict if ask.for_people else ask.kind} {ask.tool}"
                leg = _Open(event, turn, woken_by, after, whole=leg is None)
            else:
                cut = after
        elif isinstance(entry, e.Defined) and ran_under:
            cut, deployed = "a deploy" if leg else None, True
        elif isinstance(entry, e.Resumed):
            cut = "a resume"
        elif isinstance(entry, e.Faulted) and entry.fault.type == "worker_lost":
            cut = "a lost worker"
        elif isinstance(entry, e.Cancelled) or (isinstance(entry, e.Aborted) and not entry.scope):
            leg = None
        elif leg:
            leg.count(event)
        if cut:
            leg = _Open(event, turn, woken_by, cut, whole=False)
        last = index + 1 == len(events) or events[index + 1].checkpoint is not checkpoint
        if leg and (isinstance(entry, e.TurnEnded) or (last and checkpoint.status != "running")):
            if journal.own(leg.first) and leg.counts:
                yield Leg(
                    place=journal.place(leg.first),
                    turn=leg.turn,
                    woken_by=leg.woken_by,
                    after=leg.after or ("a deploy" if deployed else None),
                    whole=leg.whole,
                    basis=ran_under if deployed else event.version,
                    counts=leg.totals(),
                )
            leg, ran_under, deployed = None, event.version, False
        elif leg:
            ran_under = ran_under or event.version


def _count(counts: Counter[str], event: Event) -> None:
    entry, step = event.entry, event.step
    if step is None or step.guards or step.undoes:
        return
    if not (step.traits.declared or step.traits.replies or step.traits.prompts or event.is_node):
        return
    if isinstance(entry, e.Planned):
        counts[STEPS] += 1
        if (step.traits.declared or event.is_node) and event.name and not step.map:
            counts[CALLS + event.name] += 1
    elif isinstance(entry, e.Finished | e.Prompted) and entry.reply:
        counts[INPUT] += entry.reply.usage.input_tokens
        counts[OUTPUT] += entry.reply.usage.output_tokens
    elif (
        (isinstance(entry, e.Faulted) and entry.fault.type not in ("cancelled", PAUSED))
        or (isinstance(entry, e.Finished) and not event.succeeded)
        or (isinstance(entry, e.Settled) and entry.cause == "invalid")
    ):
        counts[ERRORS] += 1
