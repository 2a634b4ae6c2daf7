import json

from hypothesis import given, settings, strategies as st

from threadline.journal.packing import LARGE_BYTES, pack, unpack
from threadline.journal.values import dumps, plain, revive

TEXTS = st.text(max_size=5) | st.sampled_from(
    ["a" * 300, "b" * 300, "c" * (LARGE_BYTES + 1), "d" * (LARGE_BYTES // 2 + 9)]
)
KEYS = st.sampled_from(["a", "b", "$large", "$same", "entries"])
TREES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@seeded
@given(TREES, TREES)
def test_packing_keeps_every_value_and_leaves_nothing_large(one, other):
    document = {"value": one, "entries": [{"value": other}]}
    packed, large = pack(document)
    text = dumps(packed)
    assert len(text) < 3 * LARGE_BYTES
    assert dumps(unpack(json.loads(text), large.get)) == dumps(document)


@seeded
@given(
    st.recursive(
        st.floats() | st.integers() | st.binary() | st.text(st.characters(exclude_categories=())),
        lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=8,
    )
)
def test_any_value_has_a_json_form_that_stays_the_same(value):
    once = plain(value)
    assert json.loads(dumps(once).encode()) == once == plain(revive(once))


def test_a_lost_large_value_says_so():
    packed, _ = pack({"text": "x" * 2 * LARGE_BYTES})
    assert "was lost" in unpack(packed, lambda digest: None)["text"]
