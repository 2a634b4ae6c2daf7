import pytest

from tests.support import cli
from tests.tracing.journals import Journal, jokes, refunded
from threadline.diagnosis.compare import compare
from threadline.errors import NotFound


def outline(comparison):
    return [
        (row.left and row.left.kind, row.right and row.right.kind, row.same)
        for row in comparison.rows[comparison.divergence :]
    ]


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
