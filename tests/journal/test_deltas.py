"""Any value comes back from its difference to any other, with its types and its order of keys."""

import copy
import json
import random

from threadline.journal.deltas import LOST, diff, patch
from threadline.journal.values import dumps

ALIKE = [1, 1.0, True, 0, 0.0, -0.0, False, None, "", "1", [], {}]


def text(rng):
    return "".join(rng.choices(rng.choice(["ab", "x", "abcdefgh é😀\n"]), k=rng.choice([3, 70, 200])))


def random_value(rng, depth=3):
    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return text(rng) if kind else copy.copy(rng.choice(ALIKE))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(6))]
    keys = rng.sample(["new", "at", "delta", "of", "parts", "0", "a", "b"], len(items))
    return items if kind == 2 else dict(zip(keys, items, strict=True))


def changed(rng, value):
    """A copy with a few changes, at any depth."""
    if isinstance(value, str):
        start, stop = sorted(rng.randint(0, len(value)) for _ in range(2))
        return rng.choice([value + text(rng), value[:start] + text(rng) + value[stop:], value[stop:] + value[:stop]])
    if not isinstance(value, list | dict):
        return copy.copy(rng.choice(ALIKE))
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    pairs = [(key, changed(rng, item) if rng.random() < 0.3 else item) for key, item in pairs if rng.random() < 0.95]
    if rng.random() < 0.6:
        item = rng.choice(pairs)[1] if pairs and rng.random() < 0.2 else random_value(rng, 2)
        pairs.insert(rng.choice([0, len(pairs), len(pairs) // 2]), (f"k{rng.randrange(30)}", item))
    if rng.random() < 0.1:
        rng.shuffle(pairs)
    return dict(pairs) if isinstance(value, dict) else [item for _, item in pairs]


def test_a_patch_gives_exactly_the_value_and_changes_nothing():
    rng, found = random.Random(1), 0
    for _ in range(2500):
        base = random_value(rng)
        value = changed(rng, base)
        before = dumps([base, value])
        if delta := diff(base, value):
            found += 1
            assert dumps(patch(base, json.loads(dumps(delta)))) == dumps(value)
        assert dumps([base, value]) == before
    assert found > 800


def test_text_that_changes_in_several_places_is_short():
    rng = random.Random(2)
    a, b = (rng.randbytes(20_000).hex() for _ in range(2))
    assert len(dumps(diff(f"9 notes {a}{b}", f"10 notes {a} more {b} and more"))) < 150


def test_what_is_made_from_a_lost_value_says_so():
    gone = "[threadline: a value of 200000 bytes was lost with its store]"
    for base, value in (("x" * 100, "x" * 101), ([1, 2], [1, 2, 3]), ({"a": 1}, {"a": 1, "b": 2})):
        delta = diff(base, value)
        damaged = [gone, delta | {"parts": gone}, delta | {"parts": [gone]}]
        assert {patch(gone, delta), *(patch(base, other) for other in damaged)} == {LOST}
