import random

import pytest

from tests.diagnosis.processes import mapping
from tests.processes.rig import Run
from tests.support import cli
from tests.tracing.journals import Journal, jokes, refunded
from threadline.cli.comparison import comparison
from threadline.diagnosis.compare import compare, compare_journals
from threadline.diagnosis.excerpts import stretches
from threadline.errors import NotFound


def outline(comparison):
    return [
        (row.left and row.left.kind, row.right and row.right.kind, row.same)
        for row in comparison.rows[comparison.divergence :]
    ]


@pytest.fixture
def printed(offline, capsys):
    """What the command prints, with no process for it."""

    async def run(a, b, everything=False):
        comparison(await compare(offline, a, b), everything)
        return capsys.readouterr().out

    return run


async def test_a_fork_diverges_at_its_decision_with_state_calls_and_cost(offline):
    fork = refunded("a", offline.store).fork("b", at=5).signal("reject", ask="a2", reason="[b]No\x1b[0m")
    fork.say("", "look_up").finish("look_up", value="paid").say("Sorry.")
    found = await compare(offline, "a", "b")
    first = found.rows[found.divergence]
    assert (first.left.name, first.left.checkpoint, first.right.name) == ("approve", "6", "reject")
    assert [(item.field, item.left, item.right) for item in found.state] == [("reply", "Refunded.", "Sorry.")]
    assert (found.left.calls, found.right.calls) == ({"look_up": 1, "refund": 1}, {"look_up": 2, "refund": 1})
    assert (found.left.cost, found.right.cost, found.right.usage.tokens) == (0.75, 1.0, 480)

    shown = (await cli("compare", "a", "b")).stdout
    assert "checkpoint 6 of a and checkpoint 7 of b" in shown and "[b]No" in shown and "\x1b" not in shown
    with pytest.raises(NotFound, match='"c"'):
        await compare(offline, "a", "c")


async def test_timing_retries_and_the_order_of_keys_are_no_difference(offline):
    a = Journal("a", store=offline.store).send().say("", "look_up", "clerk")
    a.finish("look_up", value={"x": 1, "y": 2}).say("Done.").send("Next").say("Bye.")
    b = Journal("b", store=offline.store).send().send("Next").say("", "look_up", "clerk")
    b.fail("look_up").finish("look_up", value={"y": 2, "x": 1}).say("Done.").say("Bye.")
    assert (await compare(offline, "a", "b")).divergence is None


async def test_rows_line_up_again_after_an_extra_call(offline):
    for name, extra in (("a", 0), ("b", 1)):
        journal = Journal(name, store=offline.store).send()
        for _ in range(extra):
            journal.say("", "look_up").finish("look_up", value="paid")
        journal.say(f"Said by {name}.").chat()
    assert outline(await compare(offline, "a", "b")) == [
        (None, "call", False),
        (None, "result", False),
        ("assistant", "assistant", False),
        ("user", "user", True),
        ("assistant", "assistant", True),
    ]


async def test_graphs_differ_by_field_also_past_the_text_that_is_shown(offline):
    for name in "ab":
        Journal(name, jokes, offline.store).signal("start").finish("write", value={"text": "x" * 5000 + name})
    found = await compare(offline, "a", "b")
    assert outline(found) == [("result", "result", False), ("change", "change", False)]
    assert [(item.field, item.left[-1], item.right[-1]) for item in found.state] == [("text", "a", "b")]


async def test_an_edit_comes_before_the_result_that_it_caused(offline, printed):
    source = Journal("a", jokes, offline.store).signal("start", input={"verdict": "pizza"}, labels={"tier": "gold"})
    fork = Journal("b", jokes, offline.store, source.checkpoints)
    source.finish(value={"text": "A pizza joke"})
    fork.signal("fork", source="a", checkpoint=1, set={"verdict": "samosa"}).finish(value={"text": "A samosa joke"})
    found = await compare(offline, "a", "b")
    assert outline(found) == [(None, "edit", False), ("result", "result", False), ("change", "change", False)]
    shown = await printed("a", "b")
    assert "checkpoint 2 of b\n" in shown and "edit verdict  set samosa  (was: set pizza)" in shown
    assert "labels" not in shown

    Journal("c", jokes, offline.store).signal("start", input={"verdict": "pizza"}).finish(
        value={"text": "A pizza joke"}
    )
    shown = await printed("a", "c")
    assert "Their labels differ." in shown and ["labels", "tier=gold", "none"] in map(str.split, shown.splitlines())


def test_an_edit_comes_before_a_decision_and_before_a_map_that_it_makes_begin_again():
    source = Journal("a").send().say("", "refund")
    fork = Journal("b", past=source.checkpoints).signal("fork", source="a", checkpoint=2, set={"context": {"vip": 1}})
    source.signal("approve", ask="a1")
    fork.signal("reject", ask="a2")
    assert outline(compare_journals("a", source.checkpoints, "b", fork.checkpoints))[0] == (None, "edit", False)

    run = Run(mapping(lambda n: n)).start({"rows": [1, 2]})
    found = compare_journals("a", run.journal, "b", run.fork(1, set={"rows": [1, 5, 6]}).journal)
    assert outline(found)[:2] == [(None, "edit", False), ("step", "step", False)]


@pytest.mark.parametrize(
    ("left", "right", "seen"),
    [
        ("x " * 5000 + "cat" + " y" * 5000, "x " * 5000 + "dog" + " y" * 5000, ["x cat y", "x dog y"]),
        ("a" + " x" * 200 + " cat", "b" + " x" * 200 + " dog", ["  a x", "  b x", "x cat", "x dog"]),
        ("one two", "one\ntwo", ["one two", "one\\ntwo"]),
        ("paid", "pa\u200bid", ["pa\\u200bid"]),
        ("paid", "paid ", ["paid ␣"]),
        (1, "1", ["look_up  1", 'look_up  "1"']),
        ({"x": 1, "y": 2}, {"y": 3, "x": 1}, ['{"x":1,"y":2}', '{"x":1,"y":3}']),
    ],
    ids=["far in", "twice", "line break", "invisible", "space", "type", "keys"],
)
async def test_the_command_shows_any_difference(offline, printed, left, right, seen):
    for name, value in (("a", left), ("b", right)):
        Journal(name, store=offline.store).send().say("", "look_up").finish("look_up", value=value)
    shown = await printed("a", "b")
    assert [text for text in seen if text not in shown] == [] and len(shown) < 1500
    if "add --all" in shown:
        assert right in await printed("a", "b", everything=True)


def test_stretches_hold_both_texts_whole():
    chance = random.Random(0)
    for _ in range(500):
        left, right = ("".join(chance.choices(["a", "b", " ", "word ", "\n"], k=chance.randrange(12))) for _ in "lr")
        parts = stretches(left, right)
        assert ("".join(part.left for part in parts), "".join(part.right for part in parts)) == (left, right)
        assert any(part.differs for part in parts) == (left != right)
