"""Properties of journals from seeded random walks through the engine."""

import random

from tests.tracing.journals import DAY, Journal, support
from threadline.diagnosis.compare import compare_journals
from threadline.diagnosis.patterns import find_patterns
from threadline.diagnosis.replay.rerun import Rerun


def walk(seed, store=None):
    chance, journal = random.Random(seed), Journal(f"s{seed}", store=store).send()
    for number in range(chance.randrange(60)):
        state, roll = journal.state, chance.random()
        if roll < 0.04:
            journal.send(f"Message {number}")
        elif roll < 0.06:
            journal.signal("cancel")
        elif roll < 0.09:
            journal.signal("edit", set={"context": {"n": number}})
        elif roll < 0.11:
            journal = journal.fork(f"s{seed}-{number}", chance.randint(1, state.seq))
        elif state.error:
            journal.signal("resume")
        elif state.asks and (roll < 0.5 or not journal.running()):
            ask = chance.choice(list(state.asks))
            journal.signal(chance.choice(["approve", "approve", "reject"]), ask=ask, after=chance.choice([1, DAY]))
        elif running := journal.running():
            step = chance.choice(running)
            if roll > 0.9:
                journal.fail(step.name, *chance.choice([(), ("Boom",)]), remedy=chance.choice(["retry", "none"]))
            elif step.name != "model":
                journal.finish(step.name, value=chance.choice(["paid", "paid", "refunded"]), error=roll > 0.85)
            else:
                names = chance.sample(["look_up", "look_up", "refund", "clerk", "unknown"], chance.choice([0, 1, 1, 3]))
                given = [(n, {"request": "Do it"} if n == "clerk" else {"order": chance.choice("12")}) for n in names]
                journal.say(f"Reply {number}", *given)
        elif state.active:
            journal.advance(seconds=100)
        else:
            journal.send(f"Message {number}")
    return journal


def replayed(journal):
    """With a model that says what it said then."""
    entries = [entry for checkpoint in journal.checkpoints for entry in checkpoint.entries]
    replies = (entry.reply for entry in entries if entry.type == "finished" and entry.reply)
    rerun = Rerun(journal.checkpoints, support, strict=True, ignore=())
    while step := rerun.next_call():
        rerun.take(step, reply=next(replies))
    return rerun.result()


def test_a_session_replayed_with_its_own_replies_goes_the_same_way():
    """The later seeds have rechecks, cut-off steps and cancels that overlap."""
    results = {seed: replayed(walk(seed)) for seed in (*range(80), 169, 488, 523, 1060, 1192, 1915)}
    assert {seed: result.divergence for seed, result in results.items() if result.outcome != "same"} == {}


def test_an_alignment_keeps_every_line_of_both_sides_in_order():
    for seed in range(30):
        a, b = walk(seed).checkpoints, walk(seed + 100).checkpoints
        rows, alone = (
            compare_journals("a", a, "b", b).rows,
            [compare_journals("x", side, "x", side).rows for side in (a, b)],
        )
        assert [row.left for row in rows if row.left] == [row.left for row in alone[0]]
        assert [row.right for row in rows if row.right] == [row.right for row in alone[1]]


async def test_runs_along_the_way_end_with_what_one_reading_of_everything_finds(offline):
    for seed in range(60):
        walk(seed, offline.store)
        if seed % 7 == 0:
            await find_patterns(offline)
    found = await find_patterns(offline)
    assert {"stale_read", "repeated_side_effect"} <= {item.kind for item in found}
    assert found == await find_patterns(offline, rescan=True)
    assert len({item.id for item in found}) == len(found)
