"""For each kind, a fault in a real session is found at its checkpoint, and a healthy twin raises nothing."""

import asyncio
import json
import warnings
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from tests.diagnosis.support import alter, holding, places, tamper
from tests.support import cli, cli_json, until
from threadline import Agent, Ask, Context, Goto, Graph, ToolError, tool
from threadline.diagnosis.patterns import find_patterns
from threadline.diagnosis.verify import read_history, verify
from threadline.edges.store.layout import SESSIONS
from threadline.testing import HttpError, call, worker

pytestmark = pytest.mark.usefixtures("env")

orders = {}


@tool(fresh_for=0)
def look_up(order: str) -> dict:
    return {"order": order, "status": orders.get(order, "paid")}


@tool(approval=True)
def refund(order: str) -> str:
    return "refunded"


@tool(idempotent=False)
def ship(order: str) -> str:
    return "shipped"


@tool
def search(text: str) -> str:
    raise ToolError("nothing found")


@tool
async def recall(ctx: Context, user: str) -> str:
    item = await ctx.memory.get(("user", user), "address")
    return item.value if item else "unknown"


@tool
async def remember(ctx: Context, user: str, address: str) -> str:
    await ctx.memory.put(("user", user), "address", address)
    return "saved"


def agent(instructions="Be kind.", model="scripted", tools=(look_up, refund, ship, search, recall, remember)):
    return Agent("support", model=model, instructions=instructions, tools=tools)


support = agent()


@pytest.fixture
def talk(model, sid):
    """`talk(client, name, *replies)` sends a message to a session, and has the model give these replies."""

    async def send(client, name, *replies):
        model.script = list(replies)
        session = client.session(f"{sid}-{name}", "support")
        await session.send("Please help")
        return session

    return send


async def test_an_order_that_changes_while_its_refund_waits_is_a_stale_read(talk):
    async with worker(support) as client:
        for name in ("twin", "changed"):
            session = await talk(client, name, call("look_up", order=name), call("refund", order=name), "Done.")
            orders["changed"] = "refunded" if name == "changed" else "paid"
            await session.approve()
        (found,) = await find_patterns(client)
        assert (found.kind, found.session, found.step) == ("stale_read", session.id, "refund")
        assert found.checkpoint == await holding(session, "asked", 1)
        assert '{"status":"paid"} to {"status":"refunded"}' in found.summary


async def test_acting_on_an_expired_read_after_a_pause_is_a_stale_read(talk):
    async with worker(support) as client:
        for name, again in (("twin", [call("look_up", order="A")]), ("late", [])):
            await talk(client, name, call("look_up", order="A"), "Shall I ship it?")
            session = await talk(client, name, *again, call("ship", order="A"), "Shipped.")
        assert await places(client) == [
            ("stale_read", session.id, await holding(session, "attempted", idempotent=False))
        ]


async def test_a_deploy_in_mid_session_is_a_changed_definition_with_its_difference(talk):
    async with worker(support) as client:
        await talk(client, "before", "Hello.")
        await talk(client, "across", "Hello.")
    async with worker(agent("Be brief.", "other", [look_up, ship])) as client:
        await talk(client, "after", "Hello.")
        session = await talk(client, "across", "Hello again.")
        (found,) = await find_patterns(client)
        assert (found.kind, found.session) == ("definition_changed", session.id)
        assert found.checkpoint == await holding(session, "defined", 1)
        assert "model scripted became other; tool refund was removed" in found.summary
        assert "-Be kind.\n    +Be brief." in (await cli("patterns", session.id)).stdout


async def test_a_deploy_that_changes_the_choice_of_tool_is_drift(model, sid):
    def reply(request):
        first = call("search", text="A") if request.instructions == "Search." else call("look_up", order="A")
        return first if len(request.messages) == 1 else "Done."

    model.script = reply
    for instructions in ("Look up.", "Look it up.", "Search."):
        async with worker(agent(instructions)) as client:
            sessions = [client.session(f"{sid}-{instructions}{number}", "support") for number in range(20)]
            await sessions[0].send("Where is A?")
            await asyncio.gather(*(session.send("Where is A?") for session in sessions[1:]))
            found = await find_patterns(client)
            assert bool(found) == (instructions == "Search.")
    assert [(f.kind, f.session, f.checkpoint) for f in found] == [("behaviour_drift", sessions[0].id, "1")]
    assert "calls of search went from 0 to 1" in found[0].summary and found[0].step == "search"


async def test_a_session_that_runs_wild_after_its_approval_is_drift(model, sid):
    def reply(request):
        count = len(request.messages)
        if count == 1:
            return call("refund", order="A")
        return call("search", text=str(count)) if request.messages[0]["content"] == "wild" and count < 15 else "Done."

    async def run(client, name):
        session = client.session(f"{sid}-{name}", "support")
        await session.send(name)
        await session.approve()
        return session

    model.script = reply
    async with worker(support) as client:
        wild = await run(client, "wild")
        assert await places(client) == []  # there is no baseline yet
        await asyncio.gather(*(run(client, str(number)) for number in range(20)))
        assert await places(client) == [("behaviour_drift", wild.id, await holding(wild, "decided"))]


async def test_an_altered_checkpoint_is_corruption_and_leaves_other_sessions_readable(talk):
    async with worker(support) as client:
        twin = await talk(client, "twin", call("look_up", order="A"), "It is paid.")
        session = await talk(client, "altered", call("look_up", order="A"), "It is paid.")
        alter(client.store, session.id, 3, "paid", "free")
        assert await places(client) == [("state_corruption", session.id, "3")]
        sound, damaged = await asyncio.gather(cli("verify", twin.id), cli("verify", session.id, "--json"))
    assert (sound.returncode, damaged.returncode) == (0, 3)
    assert "sound" in sound.stdout and "Temporal's history holds" in sound.stdout
    assert [found["checkpoint"] for found in json.loads(damaged.stdout)["findings"]] == ["3"]


async def test_history_shows_up_a_store_that_was_rewritten_whole_or_cut_short(talk):
    async with worker(support) as client:
        rewritten = await talk(client, "rewritten", call("look_up", order="A"), "It is paid.")
        short = await talk(client, "short", call("look_up", order="A"), "It is paid.")

        async def recorded():
            return [len((await read_history(client, s.id)).hashes) for s in (rewritten, short)] == [4, 4]

        await until(recorded)
        assert await places(client, rescan=True) == []
    alter(client.store, rewritten.id, 3, "paid", "free", rehash=True)
    second = (await short.checkpoints())[1]
    tamper(client.store, SESSIONS.where(id=short.id).update(seq=2, hash=second.hash))
    assert [(found.checkpoint, found.evidence["check"]) for found in await verify(client, short.id)] == [
        ("3", "history")
    ]
    assert await places(client, rewritten.id) == [("state_corruption", rewritten.id, "3")]
    assert await places(client) == [("state_corruption", rewritten.id, "3")]  # it is remembered
    assert len(await places(client, rescan=True)) == 2


class Account(BaseModel):
    balance: int
    sure: bool = False


def solvent(state):
    return state.balance >= 0


spending = Graph("spending", Account, invariants=[solvent])


@spending.step()
def confirm(state: Account) -> Ask:
    return Ask("Sure?", into="sure")


@spending.step(after=confirm)
def spend(state: Account) -> dict:
    return {"balance": state.balance - 10}


async def test_a_broken_invariant_is_corruption_at_the_step_that_broke_it(sid):
    async with worker(spending) as client:
        for balance in (10, 5):
            session = client.session(f"{sid}-{balance}", spending)
            await session.start({"balance": balance})
            await session.approve()
        (found,) = await find_patterns(client)
        assert (found.kind, found.session, found.step) == ("state_corruption", session.id, "spend")
        assert found.checkpoint == await holding(session, "changed", writer="spend")
        assert "solvent" in found.summary and await verify(client, session.id) == [found]


async def test_a_memory_that_another_session_changes_before_its_use_is_overwritten(talk, model):
    async with worker(support) as client:
        for name, changed in (("twin", "someone else"), ("reader", "reader")):
            await talk(client, f"{name}-0", call("remember", user=name, address="Old St"), "Saved.")
            session = await talk(client, name, call("recall", user=name), call("refund", order="A"))
            writer = await talk(client, f"{name}-1", call("remember", user=changed, address="New St"), "Saved.")
            model.script = ["Done."]
            await session.approve()
        await talk(client, "afterwards", call("remember", user="twin", address="Later St"), "Saved.")
        (found,) = await find_patterns(client)
        assert (found.kind, found.session, found.step) == ("memory_overwritten", session.id, "refund")
        assert found.checkpoint == await holding(session, "finished", value="refunded")
        assert (found.evidence["changed_by"], found.evidence["read_value"]) == (writer.id, "Old St")


async def test_writing_over_a_change_that_was_never_read_is_overwritten(talk):
    async with worker(support) as client:
        for name, again in (("twin", [call("recall", user="twin")]), ("blind", [])):
            await talk(client, name, call("recall", user=name), "None yet.")
            await talk(client, f"{name}-other", call("remember", user=name, address="Theirs"), "Saved.")
            session = await talk(client, name, *again, call("remember", user=name, address="Mine"), "Saved.")
        expected = await holding(session, "memory_used", op="put")
        assert await places(client) == [("memory_overwritten", session.id, expected)]


async def test_an_effect_that_succeeds_twice_is_repeated_also_across_a_fork(talk, model):
    async with worker(support) as client:
        twin = await talk(client, "twin", call("ship", order="A"), call("ship", order="B"), "Done.")
        model.script = ["Done again."]
        await twin.fork(f"{twin.id}-fork", at=await holding(twin, "finished", 1, value="shipped"))
        twice = await talk(client, "twice", call("ship", order="A"), call("ship", order="A"), "Done.")
        source = await talk(client, "source", call("ship", order="A"), "Done.")
        expected = [("repeated_side_effect", twice.id, await holding(twice, "finished", 1, value="shipped"))]
        assert await places(client) == expected

        model.script = [call("ship", order="A"), "Done."]
        with warnings.catch_warnings(action="ignore"):
            fork = await source.fork(f"{source.id}-fork", at=1)
        expected.append(("repeated_side_effect", fork.id, await holding(fork, "finished", value="shipped")))
        assert await places(client, fork.id) == expected[1:]
        assert await places(client) == expected


async def test_the_same_call_and_result_three_times_is_a_loop(talk):
    async with worker(support) as client:
        await talk(client, "twin", *(call("search", text=text) for text in "abcde"), "Sorry.")
        session = await talk(client, "loop", *[call("search", text="a")] * 5, "Sorry.")
        assert await places(client) == [("loop", session.id, await holding(session, "finished", 2, error=True))]
    (found,) = await cli_json("patterns")
    assert found.keys() >= {"kind", "session", "checkpoint", "summary"} and found["step"] == "search"


class Count(BaseModel):
    by: int
    total: int = 0


async def test_a_graph_that_goes_round_without_changing_its_state_is_a_loop(sid):
    counting, rounds = Graph("counting", Count), iter(range(100))

    @counting.step(goes_to="add")
    def add(state: Count) -> Goto:
        return Goto(None if next(rounds) % 6 == 5 else "add", update={"total": state.total + state.by})

    async with worker(counting) as client:
        for by in (1, 0):
            session = client.session(f"{sid}-{by}", counting)
            await session.start({"by": by})
        assert [place[:2] for place in await places(client)] == [("loop", session.id)]


async def test_an_ask_or_a_failure_left_far_longer_than_usual_is_stuck(talk, model):
    def later(**time):
        return datetime.now(UTC) + timedelta(**time)

    async with worker(support) as client:
        left = await talk(client, "left", call("refund", order="A"))
        failed = await talk(client, "failed", HttpError(401))
        stuck = [
            ("stuck", left.id, await holding(left, "asked")),
            ("stuck", failed.id, await holding(failed, "failed")),
        ]
        assert await places(client, now=later(hours=1)) == []
        assert await places(client, now=later(days=4)) == stuck
        assert await places(client, stuck_after=0) == stuck

        model.script = lambda request: call("refund", order="A") if len(request.messages) == 1 else "Done."
        twins = [client.session(f"{left.id}-{number}", support) for number in range(10)]
        await asyncio.gather(*(twin.send("Refund") for twin in twins))
        await asyncio.gather(*(twin.approve() for twin in twins))
        assert await places(client) == []
        assert await places(client, now=later(hours=1)) == stuck[:1]  # an hour is now unusual
        await left.reject()
        await failed.cancel()
        assert await places(client, now=later(days=4)) == []
