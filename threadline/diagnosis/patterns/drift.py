"""`behaviour_drift`: two tests of legs against the program's own. docs/diagnosis.md states them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median

from threadline.diagnosis.findings import Finding
from threadline.diagnosis.patterns.legs import CALLS, ERRORS, INPUT, OUTPUT, STEPS, Leg

MIN_SAMPLE = 20  # sessions on each side of a deploy, or legs in a baseline
SAMPLE = 500  # legs
MIN_EXCESS = 3  # how many more steps, errors or calls one leg must have than twice what is usual

_KIND = "behaviour_drift"
_ALPHA = 0.001  # for all the measures of one comparison together
_MIN_RATIO, _MIN_CHANGE = 1.25, 0.1  # a smaller shift is no news, however sure
_MIN_TOKENS = 200
_MIN_SPREAD = 0.3  # of logarithms. A baseline that never varies would make any change certain.
_DOUBT = 3.0  # widens the spread of a small baseline, whose percentile is a rough guess


@dataclass(frozen=True)
class Shift:
    measure: str
    before: float
    after: float
    p: float  # after Bonferroni's correction


def after_deploy(old: Sequence[Leg], new: Sequence[Leg]) -> Finding | None:
    """Whether one version's legs differ from another's. The finding is at the first leg of the new."""
    strata: dict[tuple[int, str], tuple[list[Leg], list[Leg]]] = defaultdict(lambda: ([], []))
    for side, legs in enumerate((old, new)):
        for leg in legs:
            strata[leg.turn, leg.woken_by][side].append(leg)
    shared = [pair for pair in strata.values() if all(pair)]
    sizes = [len({leg.place.session for pair in shared for leg in pair[side]}) for side in (0, 1)]
    if min(sizes) < MIN_SAMPLE:
        return None
    measures = sorted({name for pair in shared for legs in pair for leg in legs for name in leg.counts})
    tested = (_rank_test(shared, measure, len(measures)) for measure in measures)
    shifts = sorted((shift for shift in tested if shift.p < _ALPHA and _matters(shift)), key=_telling)
    if not shifts:
        return None
    first, version = min((leg.place for leg in new), key=lambda place: place.at), old[0].place.version
    return first.finding(
        _KIND,
        f"Since version {first.version} replaced {version}, per leg: {_words(shifts)} "
        f"({sizes[0]} sessions before, {sizes[1]} after).",
        _step(shifts),
        "deploy",
        test="stratified rank test",
        baseline=version,
        sessions_before=sizes[0],
        sessions_after=sizes[1],
        shifts=[asdict(shift) for shift in shifts],
    )


def _rank_test(strata: Sequence[tuple[list[Leg], list[Leg]]], measure: str, tests: int) -> Shift:
    """Van Elteren's test, with the variance taken over sessions because one session's legs are alike."""
    scores: dict[str, float] = defaultdict(float)
    means, weights = [0.0, 0.0], 0.0
    for pair in strata:
        size = len(pair[0]) + len(pair[1])
        ranks, below = {}, 0
        for value, ties in sorted(Counter(leg.counts.get(measure, 0) for legs in pair for leg in legs).items()):
            ranks[value], below = (below + ties / 2) / size - 0.5, below + ties
        weight = len(pair[0]) * len(pair[1]) / size
        weights += weight
        for side, legs in enumerate(pair):
            for leg in legs:
                value = leg.counts.get(measure, 0)
                scores[leg.place.session] += (side - len(pair[1]) / size) * ranks[value]
                means[side] += weight * value / len(legs)
    # With groups of unequal size, the smaller alone would otherwise decide the variance, and may show none.
    variance = max(sum(score**2 for score in scores.values()), _null_variance(strata, measure))
    p = math.erfc(abs(sum(scores.values())) / math.sqrt(2 * variance)) if variance else 1.0
    return Shift(measure, round(means[0] / weights, 3), round(means[1] / weights, 3), min(1.0, p * tests))


def _null_variance(strata: Sequence[tuple[list[Leg], list[Leg]]], measure: str) -> float:
    """The variance if all legs were independent, corrected for ties."""
    total = 0.0
    for old, new in strata:
        size = len(old) + len(new)
        ties = Counter(leg.counts.get(measure, 0) for leg in (*old, *new)).values()
        total += len(old) * len(new) / (size - 1) * (1 - sum(count**3 for count in ties) / size**3) / 12
    return total


def _matters(shift: Shift) -> bool:
    low, high = sorted((shift.before, shift.after))
    return high >= _MIN_RATIO * low and high - low >= _MIN_CHANGE


class Baseline:
    """What is usual for legs that were woken in one way. Medians, so that the odd legs among them don't count."""

    def __init__(self, legs: Sequence[Leg]) -> None:
        self.size = len(legs)
        self._legs = legs
        self._known: dict[str, tuple[float, float, float]] = {}

    def _usual(self, measure: str) -> tuple[float, float, float]:
        """The median, the 95th percentile, and the standard deviation of logarithms that these two imply."""
        if measure not in self._known:
            values = sorted(leg.counts.get(measure, 0) for leg in self._legs)
            middle, high = median(values), values[math.ceil(0.95 * self.size) - 1]
            spread = (math.log1p(high) - math.log1p(middle)) / 1.645
            # A rare tool or error shows no spread of its own, and can come as often as any step.
            least = _MIN_SPREAD if measure == STEPS else self._usual(STEPS)[2]
            self._known[measure] = middle, high, max(spread, least)
        return self._known[measure]

    def bar(self, measure: str) -> float:
        """Below this, a count is no news."""
        return 2 * self._usual(measure)[1] + (_MIN_TOKENS if measure == OUTPUT else MIN_EXCESS)

    def after_resume(self, leg: Leg) -> Finding | None:
        """Whether one leg did far more than is usual. Input tokens are left out: they grow with a conversation."""
        if self.size < MIN_SAMPLE or leg.after is None:
            return None
        measures = {STEPS, ERRORS, OUTPUT, *leg.counts} - {INPUT}
        shifts = []
        for measure in sorted(measures):
            if (value := leg.counts.get(measure, 0)) >= self.bar(measure):
                middle, _, spread = self._usual(measure)
                z = (math.log1p(value) - math.log1p(middle)) / (spread * (1 + _DOUBT / math.sqrt(self.size)))
                if (p := len(measures) * math.erfc(z / math.sqrt(2)) / 2) < _ALPHA:
                    shifts.append(Shift(measure, middle, value, p))
        if not shifts:
            return None
        shifts.sort(key=_telling)
        return leg.place.finding(
            _KIND,
            f"After {leg.after}, against the median of {self.size} legs like this one: {_words(shifts)}.",
            _step(shifts),
            "resume",
            test="robust log-normal outlier test",
            baseline=leg.basis,
            legs=self.size,
            shifts=[asdict(shift) for shift in shifts],
        )


def _telling(shift: Shift) -> tuple[bool, float]:
    """A change in tool choice explains those in steps and tokens, so it goes first."""
    return not shift.measure.startswith(CALLS), (shift.before - shift.after) / (shift.before + shift.after)


def _step(shifts: Sequence[Shift]) -> str | None:
    return shifts[0].measure.removeprefix(CALLS) if shifts[0].measure.startswith(CALLS) else None


def _words(shifts: Sequence[Shift]) -> str:
    return ", ".join(f"{s.measure} went from {round(s.before, 2):g} to {round(s.after, 2):g}" for s in shifts[:4])
