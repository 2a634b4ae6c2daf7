"""What each detector must let pass, and the edges of what it finds, on journals that the engine writes."""

import random

import pytest

from tests.diagnosis.population import deploys_flagged, legs, resumes_flagged
from tests.diagnosis.support import alter, looping, places, tamper
from tests.tracing.journals import DAY, Journal, look_up, refund, refunded
from threadline import Agent, Client, tool
from threadline.diagnosis.patterns import find_patterns
from threadline.diagnosis.patterns.drift import after_deploy
from threadline.diagnosis.verify import examine
from threadline.edges.store.cipher import SETTING, new_key
from threadline.edges.store.layout import CHECKPOINTS, FINDINGS, LARGE_VALUES, SESSIONS
from threadline.edges.store.reading import values


@tool(idempotent=False)
def ship(order: str = "1") -> str: ...


@tool
def address(order: str = "1") -> str: ...


@tool
def move(order: str = "1") -> str: ...


@tool(approval=True, deadline=30 * DAY)
def close(order: str = "1") -> str: ...


shop = Agent("shop", model="m", tools=[look_up, refund, ship, address, move, close])


@pytest.fixture
def journal(offline):
    return Journal("s", shop, offline.store).send()


def run(journal, *steps):
    """Each step is a tool, its result, and perhaps its arguments."""
    for name, value, *arguments in steps:
        journal.say("", (name, arguments[0] if arguments else {})).finish(name, value=value)
    return journal


async def kinds(client, **options):
    return [found.kind for found in await find_patterns(client, **options)]


async def test_a_kill_a_long_wait_and_a_recheck_that_holds_raise_nothing(offline):
    refunded(store=offline.store)
    assert await kinds(offline) == []


@pytest.mark.parametrize(
    ("wait", "steps", "found"),
    [
        (DAY, [("ship", "ok")], ["stale_read"]),
        (60, [("ship", "ok")], []),
        (DAY, [("ship", "ok", {"order": "2"})], []),
        (DAY, [("address", "Old St")], []),
        (60, [("look_up", "refunded", {"order": "1"})], ["stale_read"]),
        (60, [("ship", "ok"), ("look_up", "shipped", {"order": "1"})], []),
        (60, [("move", "ok", {"order": "1"}), ("look_up", "moved", {"order": "1"})], []),
    ],
)
async def test_a_read_is_stale_only_if_it_expired_or_someone_else_changed_it(offline, journal, wait, steps, found):
    run(journal, ("look_up", "paid", {"order": "1"})).say("It is paid.")
    run(journal.signal("message", text="Go on", after=wait), *steps)
    assert await kinds(offline) == found


async def test_a_tool_without_freshness_is_stale_only_across_an_ask(offline, journal):
    run(journal, ("address", "Old St", {"order": "1"})).say("Noted.").send()
    run(journal, ("address", "New St", {"order": "1"})).say("", "refund").signal("reject", ask="a1")
    assert await kinds(offline) == []
    run(journal, ("address", "Third St", {"order": "1"}))
    assert await kinds(offline) == ["stale_read"]


@pytest.mark.parametrize(
    ("steps", "found"),
    [
        ([("address", "a")] * 2, []),
        ([("address", "a")] * 9, ["loop"]),
        ([("address", str(number)) for number in range(9)], []),
        ([("address", "a"), ("move", "b")] * 4, ["loop"]),
        ([step for number in range(4) for step in (("address", "a"), ("move", str(number)))], []),
        ([("address", "Error: no")] * 4, ["loop"]),
        ([("ship", "Error: no stock"), ("ship", {"error": "no stock"}), ("ship", "ok")], []),
        ([("ship", "ok"), ("ship", "ok again")], ["repeated_side_effect"]),
    ],
)
async def test_repeats_count_only_with_no_progress_or_with_success(offline, journal, steps, found):
    run(journal, *steps)
    assert await kinds(offline) == found


async def test_equal_calls_in_one_reply_or_in_several_turns_are_no_loop_unless_they_keep_failing(offline, journal):
    journal.say("", "address", "address", "address")
    for _ in range(3):
        journal.finish("address", value="a")
    for _ in range(3):
        run(journal.say("Here.").send(), ("address", "a"))
    assert await kinds(offline) == []
    for _ in range(3):
        run(journal.say("Sorry.").send(), ("move", "Error: closed"))
    assert await kinds(offline) == ["loop"]


@pytest.mark.all_stores
async def test_a_fork_reports_only_its_own_and_two_forks_repeat_each_other(offline):
    source = looping(Journal("source", shop, offline.store))
    for name in ("first", "second"):
        fork = source.fork(name).signal("message", text="Ship it", after=len(name))
        run(fork, ("ship", "ok"))
    assert [place[:2] for place in await places(offline)] == [("loop", "source"), ("repeated_side_effect", "second")]


@pytest.mark.all_stores
async def test_an_ask_with_a_deadline_is_stuck_only_once_that_has_passed_unnoticed(offline, journal):
    deadline = journal.say("", "close").state.asks["a1"].deadline
    assert await kinds(offline, now=deadline) == []
    (found,) = await find_patterns(offline, now=deadline + (deadline - journal.now))
    assert found.kind == "stuck" and "worker" in found.summary


DAMAGE = [
    (CHECKPOINTS.where(seq=3).delete(), "3", "is missing"),
    (CHECKPOINTS.where(seq=4).delete(), "4", "is missing"),
    (CHECKPOINTS.where(seq=1).update(body="nonsense"), "1", "was altered"),
    (CHECKPOINTS.where(seq=2).update(hash="other"), "2", "was altered"),
    (SESSIONS.where().update(hash="other"), "4", "ends with"),
    (LARGE_VALUES.where().delete(), "3", "large value"),
    (LARGE_VALUES.where().update(body=b"{}"), "3", "large value"),
]


@pytest.mark.parametrize(("change", "damaged", "said"), DAMAGE)
async def test_verify_names_the_damaged_checkpoint_and_says_that_history_was_not_checked(
    offline, journal, change, damaged, said
):
    run(journal, ("address", "x" * 200_000)).say("Long.")
    tamper(offline.store, change)
    verdict = await examine(offline, "s")
    ((checkpoint, summary),) = [(found.checkpoint, found.summary) for found in verdict.findings]
    assert checkpoint == damaged and said in summary
    assert "No Temporal server" in verdict.history_problem


@pytest.mark.parametrize("table", [CHECKPOINTS, LARGE_VALUES], ids=lambda table: table.name)
async def test_in_an_encrypted_store_a_changed_byte_is_damage_to_that_session_alone(offline, monkeypatch, table):
    monkeypatch.setenv(SETTING, new_key())
    client = Client()
    run(Journal("s", shop, client.store).send(), ("address", "x" * 200_000))
    body = max(values(client.store.db, table.where(), "body"), key=len)
    tamper(client.store, table.where(body=body).update(body=body[:-1] + bytes([body[-1] ^ 1])))
    looping(Journal("other", store=client.store))
    assert sorted(place[:2] for place in await places(client)) == [("loop", "other"), ("state_corruption", "s")]
    assert not any(b"lost in the post" in body for body in values(client.store.db, FINDINGS.where(), "body"))
    client.close()


async def test_a_rewritten_journal_that_makes_no_sense_is_damage_and_not_a_crash(offline, journal):
    run(journal, ("address", "a"))
    alter(offline.store, "s", 3, '"step":"s2"', '"step":"s9"', rehash=True)
    assert await places(offline) == [("state_corruption", "s", "3")]


@pytest.mark.all_stores
async def test_a_deploy_is_held_against_the_last_version_that_had_enough_sessions(offline):
    versions = [Agent("shop", model=name, tools=[address]) for name in ("old", "brief", "new")]
    for number, program in enumerate([versions[0]] * 20 + [versions[1]] * 2 + [versions[2]] * 20):
        journal = Journal(f"s{number}", program, offline.store).signal("message", text="Hi", after=number)
        run(journal, *[("address", "a")] * (program is versions[2])).say("Done.")
        if number == 40:
            assert await kinds(offline) == []
    (found,) = await find_patterns(offline)
    assert (found.session, found.step, found.evidence["baseline"]) == ("s22", "address", versions[0].version)


def test_drift_needs_its_minimum_sample_however_large_the_change():
    chance = random.Random(1)
    old = legs(chance, "old", 60)
    new = [leg.model_copy(update={"counts": {"errors": 9}}) for leg in legs(chance, "new", 20, most_turns=1)]
    assert after_deploy(old, new) and not after_deploy(old, new[:19])


def test_healthy_data_seldom_drifts_and_a_changed_choice_of_tool_does():
    assert deploys_flagged(60, 20, 20) + deploys_flagged(30, 100, 25) == 0
    assert resumes_flagged(20, 100) <= 2
    assert deploys_flagged(10, 100, 100, weights=[1, 4, 2, 1, 8, 0.2]) >= 9
