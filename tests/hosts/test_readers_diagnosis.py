"""Patterns, verify, compare, replay and metrics, for hosted sessions."""

from datetime import timedelta

from pydantic import BaseModel

from tests.hosts import desk as d
from tests.hosts.test_core_kills import PLAIN, amounts
from tests.hosts.tiny import tiny
from tests.monitoring.test_metrics import receiver  # noqa: F401
from tests.support import open_gate, serving, until
from threadline import Graph, Rules
from threadline.diagnosis.compare import compare
from threadline.diagnosis.journal import Journal
from threadline.diagnosis.patterns import find_patterns
from threadline.diagnosis.patterns.legs import legs
from threadline.diagnosis.replay import replay
from threadline.diagnosis.verify import audit, verify
from threadline.logic.programs.adapter import ToolCall
from threadline.testing import local


class Topic(BaseModel):
    topic: str = ""


async def found(client, **options):
    return [(finding.kind, finding.step) for finding in await find_patterns(client, **options)]


async def look():
    return "nothing"


def looking(*ids):
    async def node(scope, values):
        calls = [(id, "look", {}) for id in ids]
        await d.speak(scope, "", *calls)
        await d.answer_calls(scope, *calls)
        return {"rounds": values.get("rounds", 0) + 1}

    return node


async def test_pauses_and_code_that_runs_again_are_no_findings():
    async def asking(scope, values):
        await scope.call("pay", amount=1)
        for question in "abc":
            await scope.run.ask(question, "asking", "Go on?", takes_answer=False)

    async with local(*d.PROGRAMS, tiny(asking, tools=[d.pay])) as client:
        await client.session("desk", "desk").send("Pay")
        await client.session("letter", "letter").start({"amount": 3})
        await client.session("tiny", "tiny").start({})
        for id in ("desk", "letter", "tiny"):
            while (await client.session(id).approve()).asks:
                pass
            assert audit(client.store, id).damage == []
        assert await found(client) == []
        counts = [leg.counts for leg in legs(Journal("desk", "desk", await client.session("desk").checkpoints()))]
        assert (counts[0]["input tokens"], counts[0]["calls of pay"], "errors" in counts[0]) == (20, 1, False)


async def test_a_call_that_keeps_giving_the_same_result_is_a_loop_unless_one_reply_asked_for_all():
    options = {"tools": [look], "rules": {"look": Rules(idempotent=True)}, "converses": True}
    circling = tiny(looking("a"), looking("b"), looking("c"), **options, name="circling")
    async with local(circling, tiny(looking("a", "b", "c"), **options)) as client:
        await client.session("once", "tiny").send("Look")
        assert await found(client) == []
        await client.session("s", "circling").send("Look")
        assert await found(client) == [("loop", "look")]


async def test_a_graphs_step_that_keeps_changing_nothing_is_a_loop():
    async def spin(scope, values):
        return {"left": max(values["left"] - 1, 0)}

    async with local(tiny(*[spin] * 5)) as client:
        await client.session("counting", "tiny").start({"left": 5})
        assert await found(client) == []
        await client.session("s", "tiny").start({"left": 0})
        assert await found(client) == [("loop", "spin")]


async def test_a_side_effect_that_is_made_twice_is_found_and_one_with_other_arguments_is_not():
    async def paying(scope, values):
        for amount in (1, 2, 1):
            await scope.call("pay", amount=amount)

    async with local(tiny(paying, tools=[d.pay])) as client:
        await client.session("s", "tiny").start({})
        [finding] = await find_patterns(client)
        assert (finding.kind, finding.summary[:16]) == ("repeated_side_effect", 'pay {"amount":1}')


async def test_a_tool_that_runs_once_to_ask_and_once_confirmed_is_no_repeated_side_effect():
    async def asking(scope, values):
        await scope.call("pay", id="c1", amount=1)

    async def confirmed(scope, values):
        await scope.run.approval(ToolCall(scope.name, "pay", {"amount": 1}, "c1"))
        await scope.call("pay", id="c1", amount=1)

    async with local(tiny(asking, confirmed, tools=[d.pay])) as client:
        await client.session("s", "tiny").start({})
        await client.session("s").approve()
        assert await found(client) == []


async def test_a_read_that_is_relied_on_past_its_time_is_stale_and_a_pause_that_lasts_is_stuck():
    async def node(scope, values):
        await scope.call("look")
        await scope.run.ask(scope.name, "node", "Go on?")
        await scope.call("pay", amount=1)

    async with local(tiny(node, tools=[look, d.pay], rules={"look": Rules(fresh_for=60)})) as client:
        await client.session("s", "tiny").start({})
        assert await found(client, stuck_after=60, now=client.now + timedelta(hours=1)) == [("stuck", "node")]
        await client.advance(3600)
        await client.session("s").approve()
        assert await found(client) == [("stale_read", "pay")]


async def test_compare_finds_the_decision_where_two_sessions_part():
    async with local(d.desk) as client:
        for id in ("yes", "no"):
            await client.session(id, "desk").send("Pay")
        await client.session("yes").approve()
        await client.session("no").reject()
        both = await compare(client, "yes", "no")
        assert [row.left.kind for row in both.rows[: both.divergence + 1]] == [
            *("user", "assistant", "call", "assistant", "call", "ask", "decision")
        ]
        assert (both.left.calls, both.left.usage.tokens) == ({"delegate": 1, "pay": 1}, 36)


async def test_compare_ignores_the_order_in_which_a_replys_calls_were_reached():
    async def node(scope, values):
        calls = [("a", "pay", {"amount": 1}), ("b", "pay", {"amount": 2})]
        await d.reply(scope, "", *calls)
        for call in calls[:: next(orders)]:
            await d.use(scope, *call)

    orders = iter([1, -1])
    async with local(tiny(node, tools=[d.pay])) as client:
        for id in "ab":
            await client.session(id, "tiny").start({})
        assert (await compare(client, "a", "b")).divergence is None


async def test_replay_refuses_a_hosted_session_by_name_and_goes_on_with_the_others():
    joke = Graph("joke", Topic)

    @joke.step()
    def tell(state: Topic) -> dict:
        return {"topic": "cats"}

    async with local(d.parrot, joke) as client:
        await client.session("hosted", "parrot").send("a")
        await client.session("own", "joke").start({})
        hosted, own = await replay(client, ["hosted", "own"], [d.parrot, joke])
        assert (hosted.outcome, own.outcome) == ("error", "same")
        assert 'Session "hosted" can\'t be replayed: "parrot" is hosted (tiny)' in hosted.error


async def test_metrics_count_hosted_calls_and_no_pause_as_a_failure(env, receiver, sid):  # noqa: F811
    async with serving(d.desk) as client:
        await client.session(sid, "desk").send("Pay")
        await client.session(sid).approve()
        assert await verify(client, sid) == []
    assert [sum(receiver.values("steps", kind=kind)) for kind in ("model", "tool", "host")] == [3, 2, 4]
    assert receiver.values("tokens", type="input", model="gpt-4o-mini") == [30]
    assert sum(receiver.values("attempts.failed") + receiver.values("attempts.lost")) == 0


async def test_a_kill_is_one_note_and_ends_the_spans_of_the_step_and_its_call(deploy, client, sid):
    open_gate("node")
    process, session = deploy(PLAIN), client.session(sid, "tiny")
    await session.start({}, wait=False)
    await until(lambda: amounts() == [1, 2])
    process.kill()
    process.start()
    await session.wait()
    await session.answer(value="it went through")

    call, step = (span for span in await session.trace() if span.outcome == "killed")
    assert (call.name, call.parent_id, step.name) == ("execute_tool pay", step.span_id, "step tiny")
    assert [line[:14] for item in await session.history() for line in item.events if "attempt" in line] == [
        "pay attempt 1:"
    ]
    assert await found(client, session=sid) == []
