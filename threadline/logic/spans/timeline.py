"""What the terminal's waterfall and the web page's share: the time axis, and a span in words."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from threadline.journal.kinds import TRAITS
from threadline.logic.spans.span import Span
from threadline.logic.words import ITEM_STATES, PAST_TENSE, items_done

WORK_ROLES = ("attempt", "prompt", "memory", "call")
WAIT_ROLES = ("wait", "event", "sleep")
LEG_ROLES = ("leg", "agent", "subgraph", "map", "item")  # each is one stretch of running, and holds other spans

_MIN_PAUSE = 1.0  # seconds with no step running
_PAUSE_SHARE, _MAX_PAUSES_SHARE = 0.15, 0.5  # of the work's length, for one folded pause and for all


@dataclass(frozen=True)
class Pause:
    """A folded stretch. `left` and `width` are fractions of the whole width."""

    left: float
    width: float
    seconds: float


class Timeline:
    """Work is drawn in proportion. A long stretch in which no step ran is folded into a narrow band."""

    def __init__(self, spans: Sequence[Span]) -> None:
        busy = sorted(_busy(spans)) or [(0.0, 0.0)]
        first = last = busy[0][0]
        gaps = []
        for start, end in busy:
            if start - last > _MIN_PAUSE:
                gaps.append((last, start))
            last = max(last, end)
        self.seconds = last - first
        work = max(self.seconds - sum(end - start for start, end in gaps), 0.001)
        band = work * min(_PAUSE_SHARE, _MAX_PAUSES_SHARE / max(len(gaps), 1))
        folded = [(start, end) for start, end in gaps if end - start > band]

        # The axis runs straight from each of these times to the next.
        self._times, lengths = [first], [0.0]
        for start, end in folded:
            reached = lengths[-1] + start - self._times[-1]
            self._times += [start, end]
            lengths += [reached, reached + band]
        lengths.append(total := lengths[-1] + last - self._times[-1] + 1e-6)
        self._times.append(last + 1e-6)
        self._places = [length / total for length in lengths]
        self.pauses = [Pause(self.place(start), band / total, end - start) for start, end in folded]

    def place(self, time: float) -> float:
        """Where a Unix time falls, from 0 to 1."""
        index = bisect_right(self._times, time)
        if index in (0, len(self._times)):
            return 1.0 if index else 0.0
        (t0, t1), (p0, p1) = self._times[index - 1 : index + 1], self._places[index - 1 : index + 1]
        return p0 + (p1 - p0) * (time - t0) / (t1 - t0)

    def is_folded(self, place: float) -> bool:
        return bisect_right(self._places, place) % 2 == 0


def _busy(spans: Sequence[Span]) -> Iterator[tuple[float, float]]:
    """A leg's start is left out, since on a later page of a trace it can be long before everything else."""
    for span in spans:
        start, end = span.start.timestamp(), span.end.timestamp()
        if span.role in WORK_ROLES:
            yield start, end
        else:
            yield end, end
            if span.role in WAIT_ROLES:
                yield start, start


def title(span: Span) -> str:
    """The span's name, with the number of any attempt but the first, and its place where its parent doesn't say it."""
    attributes, name = span.attributes, span.name
    place, kind = str(attributes.get("threadline.place", "")), attributes.get("threadline.step.kind")
    if span.role == "item" or (kind == "item" and span.role == "attempt"):
        name = f"item {place.rpartition('/')[2]}"
    elif place and (span.role in (*WAIT_ROLES, "mark") or kind in ("undo", "notify")):
        name = f"{name} in {place}"
    elif is_model_call(span) and (agent := attributes.get("gen_ai.agent.name")):
        name = f"{agent}: {name}"
    attempt = attributes.get("threadline.attempt", 1) if span.role == "attempt" else 1
    return name if attempt == 1 else f"{name} #{attempt}"


def progress(span: Span) -> str:
    """For a map's span, as in "7 of 10 done, 3 waiting"."""
    counts = {name: span.attributes.get(f"threadline.items.{name}") for name in ("total", *ITEM_STATES)}
    return items_done({name: count for name, count in counts.items() if isinstance(count, int)})


def outcome(span: Span) -> str:
    """As in "approved by dana". Empty for a span that simply succeeded."""
    if giver := span.attributes.get("threadline.handoff.from"):
        return f"from {giver}"
    word = (PAST_TENSE | {"waiting": "paused", "ok": ""}).get(span.outcome, span.outcome)
    word = str(span.attributes.get("threadline.check.verdict", word))
    by = span.attributes.get("threadline.by") if span.role in (*WAIT_ROLES, "mark") else None
    if by and span.attributes.get("threadline.verified"):
        by = f"{by} (verified)"
    names, verified = (span.attributes.get(f"threadline.ask.{key}") for key in ("approved_by", "verified"))
    if span.role == "wait" and isinstance(names, tuple) and len(names) == span.attributes.get("threadline.ask.count"):
        if isinstance(verified, tuple) and verified:
            names = tuple(f"{name} ({'verified' if name in verified else 'unverified'})" for name in names)
        by = ", ".join(names)
    if word == "received" and by:
        return f"sent by {by}"
    return f"{word} by {by}".lstrip() if by else word


def is_model_call(span: Span) -> bool:
    return span.attributes.get("gen_ai.operation.name") == "chat"


def holds_calls(span: Span) -> bool:
    """Whether it is an attempt at a hosted step, whose work is mostly that of the spans under it."""
    kind = span.attributes.get("threadline.step.kind")
    return span.role == "attempt" and any(traits.hosts for name, traits in TRAITS.items() if name == kind)


def tokens(span: Span) -> int:
    counts = (span.attributes.get(f"gen_ai.usage.{side}_tokens") for side in ("input", "output"))
    return sum(count for count in counts if isinstance(count, int))
