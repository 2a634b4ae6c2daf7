"""Seeded legs of a program whose sessions differ widely from one another, to measure the drift tests on."""

import random
from collections import Counter
from datetime import UTC, datetime

from threadline.diagnosis.findings import Place
from threadline.diagnosis.patterns.drift import SAMPLE, Baseline, after_deploy
from threadline.diagnosis.patterns.legs import CALLS, ERRORS, INPUT, OUTPUT, STEPS, Leg

TOOLS = ["look_up", "search", "track", "quote", "refund", "escalate"]
WEIGHTS = [8, 4, 2, 1, 1, 0.2]
AT = datetime(2030, 1, 1, tzinfo=UTC)


def legs(chance, version, sessions, *, most_turns=6, weights=WEIGHTS, errors=0.05):
    """Each session has its own favourite tools, effort and error rate, and first turns call more than later ones."""
    made = []
    for number in range(sessions):
        place = Place(session=f"{version}-{number}", checkpoint=1, program="support", version=version, at=AT)
        taste = [weight * chance.expovariate(1) for weight in weights]
        effort, flaky = chance.uniform(0.2, 0.7), errors * chance.expovariate(1)
        for turn in range(1, chance.randint(1, most_turns) + 1):
            counts = Counter({STEPS: 1})
            while chance.random() < effort * (1 if turn == 1 else 0.7):
                counts.update({STEPS: 2, CALLS + chance.choices(TOOLS, taste)[0]: 1, ERRORS: chance.random() < flaky})
            counts[INPUT] = int(counts[STEPS] * (500 + 300 * turn) * chance.lognormvariate(0, 0.3))
            counts[OUTPUT] = int(counts[STEPS] * 40 * chance.lognormvariate(0, 0.6))
            like = {"woken_by": "message", "after": "a resume", "whole": True, "basis": version}
            made.append(Leg(place=place, turn=turn, counts={name: int(n) for name, n in counts.items() if n}, **like))
    return made


def deploys_flagged(trials, before, after, *, looks=1, seed=1, **change):
    """New sessions are younger, as they are after a real deploy. With `looks`, `patterns` runs as they come in."""
    chance, flagged = random.Random(seed), 0
    for _ in range(trials):
        old, new = legs(chance, "old", before)[-SAMPLE:], legs(chance, "new", after, most_turns=3, **change)[:SAMPLE]
        flagged += any(after_deploy(old, new[: len(new) * look // looks]) for look in range(1, looks + 1))
    return flagged


def resumes_flagged(trials, size, seed=1):
    """How many healthy legs are flagged, each trial being 100 of them against a baseline of `size`."""
    chance, flagged = random.Random(seed), 0
    for _ in range(trials):
        baseline = Baseline(legs(chance, "v", size)[:size])
        flagged += sum(baseline.after_resume(leg) is not None for leg in legs(chance, "v", 100)[:100])
    return flagged
