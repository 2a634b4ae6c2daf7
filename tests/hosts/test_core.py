"""What every hosted program gets, whichever its framework."""

import asyncio
import itertools
import threading
from importlib import metadata

import pytest

from tests.hosts.tiny import tiny
from tests.support import entries, until
from threadline import Approval, Limits, Retry, Rules, host
from threadline.errors import DefinitionError, Refused
from threadline.journal.records import Call
from threadline.logic.programs.adapter import ToolCall
from threadline.testing import local


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    async def pay(amount):
        paid.append(amount)
        return f"paid {amount}"

    return pay


async def paying(scope, values):
    return {"receipt": await scope.call("pay", amount=values.get("amount", 5))}


async def test_model_and_tool_calls_are_steps_with_spans_and_usage(pay, paid):
    async def reply():
        return "five"

    async def think(scope, values):
        return {"thought": await scope.ask_model("How much?", reply)}

    async with local(tiny(think, paying, tools=[pay])) as client:
        session = client.session("s", "tiny")
        view = await session.start({"amount": 5})
        assert (view.status, paid) == ("done", [5])
        assert view.state == {"amount": 5, "thought": "five", "receipt": "paid 5"}
        assert view.usage.tokens == 12 and view.usage.cost > 0


async def test_a_conversation_goes_on_from_turn_to_turn():
    async def echo(scope, values):
        scope.say(f"{len(scope.talk)}: {scope.talk[-1]['content']}")
        return {"turns": values.get("turns", 0) + 1}

    async with local(tiny(echo, converses=True)) as client:
        session = client.session("s", "tiny")
        assert (await session.send("a")).reply == "1: a"
        view = await session.send("b")
        assert (view.status, view.reply, view.state["state"]) == ("idle", "3: b", {"turns": 2})
        await session.edit({"messages": view.state["messages"][:2], "state": {"turns": 10}})
        view = await session.send("c")
        assert (view.reply, view.state["state"]) == ("3: c", {"turns": 11})


@pytest.mark.parametrize("verdict", ["approve", "reject", "change"])
async def test_a_rule_asks_and_finished_calls_are_not_repeated(pay, paid, verdict):
    async def both(scope, values):
        return {"results": [await scope.call("pay", amount=amount) for amount in (1, 1, 500)]}

    rules = {"pay": Rules(approval=lambda arguments: arguments["amount"] > 100)}
    async with local(tiny(both, tools=[pay], rules=rules)) as client:
        session = client.session("s", "tiny")
        [ask] = (await session.start({})).asks
        assert (ask.kind, ask.tool, ask.arguments, paid) == ("approval", "pay", {"amount": 500}, [1, 1])
        if verdict == "reject":
            view = await session.reject(reason="No")
        else:
            view = await session.approve(arguments={"amount": 7} if verdict == "change" else None)
        assert paid == {"approve": [1, 1, 500], "reject": [1, 1], "change": [1, 1, 7]}[verdict]
        assert view.status == "done"
        assert ("rejected" in view.state["results"][2]) == (verdict == "reject")


async def test_calls_side_by_side_wait_each_on_its_own(pay, paid):
    async def fan(scope, values):
        calls = (scope.call("pay", amount=amount) for amount in (1, 2))
        return {"results": await asyncio.gather(*calls)}

    async with local(tiny(fan, tools=[pay], rules={"pay": Rules(approval=Approval(count=2))})) as client:
        session = client.session("s", "tiny")
        first, second = sorted((await session.start({})).asks, key=lambda ask: ask.arguments["amount"])
        await session.approve(second.id, by="ann")
        assert paid == []
        view = await session.approve(second.id, by="bob")
        assert (view.status, paid) == ("waiting", [2])
        assert (await session.reject(first.id)).status == "done"
        assert paid == [2]


async def test_calls_side_by_side_begin_in_their_frameworks_order(pay, paid):
    async def fan(scope, values):
        await asyncio.gather(*(scope.call("pay", amount=amount) for amount in range(40)))

    async with local(tiny(fan, tools=[pay])) as client:
        await client.session("s", "tiny").start({})
    assert paid == list(range(40))


async def test_a_decision_made_ahead_holds_at_the_tool(pay, paid):
    async def asking(scope, values):
        await scope.run.approval(ToolCall(scope.name, "pay", {"amount": 5}, "c1"))

    async def paying_anyway(scope, values):
        return {"receipt": await scope.call("pay", id="c1", amount=5)}

    async with local(tiny(asking, paying_anyway, tools=[pay])) as client:
        for id, decide in (("no", "reject"), ("yes", "approve")):
            await client.session(id, "tiny").start({})
            assert (await getattr(client.session(id), decide)()).status == "done"
            assert paid == ([5] if decide == "approve" else [])


async def test_a_call_that_was_approved_ahead_is_the_same_call_however_often_it_is_changed(paid):
    async def pay(amount):
        paid.append(amount)
        if len(paid) == 1:
            raise ConnectionError("reset")

    async def asking(scope, values):
        return (await scope.run.approval(ToolCall(scope.name, "pay", {"amount": 1}, "c1"))).arguments

    async def paying_that(scope, values):
        await scope.call("pay", id="c1", amount=values["amount"])

    async with local(tiny(asking, paying_that, tools=[pay])) as client:
        session = client.session("s", "tiny")
        await session.start({})
        await session.approve(arguments={"amount": 2})
        assert ((await session.approve(arguments={"amount": 3})).status, paid) == ("done", [2, 3])


async def test_a_stale_read_runs_again_before_an_approved_call(pay, paid):
    funds = [100]

    async def balance():
        return funds[0]

    async def look(scope, values):
        await scope.call("balance")

    rules = {"pay": Rules(approval=True), "balance": Rules(fresh_for=60)}
    async with local(tiny(look, paying, tools=[pay, balance], rules=rules)) as client:
        session = client.session("s", "tiny")
        await session.start({})
        await client.advance(3600)
        funds[0] = 3
        [ask] = (await session.approve()).asks
        assert (ask.cause, ask.differences[0].after, paid) == ("stale_read", 3, [])
        assert ((await session.approve()).status, paid) == ("done", [5])


async def test_a_call_whose_arguments_change_when_its_code_runs_again_asks_a_person(pay, paid):
    numbers = itertools.count(1)

    async def unsteady(scope, values):
        await scope.call("pay", amount=next(numbers))
        await scope.run.ask(scope.name, "unsteady", "Go on?")

    async with local(tiny(unsteady, tools=[pay])) as client:
        session = client.session("s", "tiny")
        await session.start({})
        [ask] = (await session.approve()).asks
        assert '{"amount":1}, which has begun or run' in ask.question
        assert ((await session.reject()).status, paid) == ("done", [1])


async def test_a_reply_is_found_again_under_other_instructions():
    numbers = itertools.count()

    async def reply():
        return f"reply {next(numbers)}"

    async def timely(scope, values):
        said = await scope.ask_model("Hi", reply, instructions=f"It is {next(numbers)}.")
        return {"said": said, "name": await scope.run.ask(scope.name, "timely", "Name?")}

    async with local(tiny(timely)) as client:
        await client.session("s", "tiny").start({})
        assert (await client.session("s").answer(value="Ada")).state == {"said": "reply 1", "name": "Ada"}


async def test_rejecting_a_pause_cancels_and_the_model_hears_what_was_done(pay):
    async def calling(scope, values):
        scope.say("", tool_calls=[Call(id="c1", name="pay", arguments="{}"), Call(id="c2", name="pay", arguments="{}")])

    async def half(scope, values):
        await scope.call("pay", id="c1", amount=1)
        await scope.run.ask(scope.name, "half", "More?")

    async with local(tiny(calling, half, tools=[pay], converses=True)) as client:
        session = client.session("s", "tiny")
        [ask] = (await session.send("Pay")).asks
        assert not ask.by_message
        view = await session.reject()
        told = [message["content"] for message in view.state["messages"][2:]]
        assert view.status == "cancelled"
        assert "ran and took effect" in told[0] and told[1] == "This call was cancelled and did not run."


class Declined(Exception):
    def __init__(self, code, why):
        super().__init__(f"{code}: {why}")
        self.code = code


async def test_an_exception_that_the_framework_handles_is_raised_again_and_not_run_again():
    tries = []

    async def charge():
        tries.append(1)
        raise Declined(402, "no funds")

    async def careful(scope, values):
        try:
            await scope.call("charge")
        except Declined as error:
            await scope.run.ask(scope.name, "careful", "Go on?", takes_answer=False)
            return {"seen": [str(error), repr(error), error.code]}

    async with local(tiny(careful, tools=[charge])) as client:
        await client.session("s", "tiny").start({})
        view = await client.session("s").approve()
        assert (view.state["seen"], tries) == (["402: no funds", "Declined('402: no funds')", 402], [1])


async def test_an_exception_that_ends_the_step_asks_what_happened():
    tries = []

    async def pay(amount):
        tries.append(amount)
        if len(tries) == 1:
            raise ConnectionError("reset")
        return "paid"

    async with local(tiny(paying, tools=[pay])) as client:
        [ask] = (await client.session("s", "tiny").start({})).asks
        assert (ask.kind, tries) == ("unknown_outcome", [5])
        assert (await client.session("s").approve()).state == {"receipt": "paid"}


async def test_an_idempotent_tool_is_retried_and_then_fails_the_session_until_resume():
    tries = []

    async def pay(amount):
        tries.append(amount)
        if len(tries) < 3:
            raise ConnectionError("reset")
        return "paid"

    rules = {"pay": Rules(idempotent=True, retry=Retry(attempts=2, delay=0.01))}
    async with local(tiny(paying, tools=[pay], rules=rules)) as client:
        view = await client.session("s", "tiny").start({})
        assert (view.status, len(tries)) == ("failed", 2)
        assert 'Tool "pay" failed: ConnectionError: reset' in view.error
        assert (await client.session("s").resume()).state == {"receipt": "paid"}


async def test_a_model_that_is_away_is_tried_again():
    replies = [TimeoutError("slow"), "here"]

    async def reply():
        if isinstance(next_reply := replies.pop(0), Exception):
            raise next_reply
        return next_reply

    async def think(scope, values):
        return {"said": await scope.ask_model("Hi", reply)}

    async with local(tiny(think)) as client:
        assert (await client.session("s", "tiny").start({})).state == {"said": "here"}


async def test_a_tool_past_its_time_asks_what_happened_until_its_result_comes():
    go_on = threading.Event()

    async def pay(amount):
        await asyncio.to_thread(go_on.wait, 60)
        return "paid late"

    async with local(tiny(paying, tools=[pay], rules={"pay": Rules(timeout=0.05)})) as client:
        session = client.session("s", "tiny")
        [ask] = (await session.start({})).asks
        go_on.set()
        await until(lambda: entries(session, "late"))
        assert (ask.kind, (await session.wait()).state) == ("unknown_outcome", {"receipt": "paid late"})


async def test_code_that_gives_a_call_up_and_tries_again_gets_the_first_result(paid):
    began, go_on = asyncio.Event(), asyncio.Event()

    async def pay(amount):
        began.set()
        await go_on.wait()
        paid.append(amount)
        return "paid"

    async def impatient(scope, values):
        first = asyncio.create_task(scope.call("pay", amount=5))
        await began.wait()
        first.cancel()
        await asyncio.wait([first])
        go_on.set()
        return await paying(scope, values)

    async with local(tiny(impatient, tools=[pay])) as client:
        assert ((await client.session("s", "tiny").start({})).state, paid) == ({"receipt": "paid"}, [5])


async def test_a_result_that_cannot_be_saved_asks_what_happened(paid):
    async def pay(amount):
        paid.append(amount)
        return object()

    async with local(tiny(paying, tools=[pay])) as client:
        [ask] = (await client.session("s", "tiny").start({})).asks
        assert ask.kind == "unknown_outcome" and 'The result of "pay" can\'t be saved' in ask.question
        assert ((await client.session("s").answer(value="paid")).state, paid) == ({"receipt": "paid"}, [5])


async def test_a_frameworks_own_retry_repeats_reads_and_no_effects(pay, paid):
    async def look():
        paid.append("look")

    async def thrice(scope, values):
        for _ in range(3):
            scope.run.retry(scope.name)
            await scope.call("look")
            await scope.call("pay", amount=5)

    async with local(tiny(thrice, tools=[pay, look], rules={"look": Rules(idempotent=True)})) as client:
        await client.session("s", "tiny").start({})
        assert paid == ["look", 5, "look", "look"]


async def test_a_pause_inside_a_tool_is_no_cut_off(pay, paid):
    scopes = []

    async def delegate():
        return await scopes[-1].call("pay", needs_approval=True, amount=9)

    async def outer(scope, values):
        scopes.append(scope)
        return {"receipt": await scope.call("delegate")}

    async with local(tiny(outer, tools=[pay, delegate])) as client:
        [ask] = (await client.session("s", "tiny").start({})).asks
        assert (ask.kind, ask.tool) == ("approval", "pay")
        assert ((await client.session("s").approve()).state, paid) == ({"receipt": "paid 9"}, [9])


def delegating(paid, inner, **options):
    """A tool that pays, and then makes a call of its own."""
    scopes = []

    async def delegate():
        paid.append("outer")
        return await inner(scopes[-1])

    async def outer(scope, values):
        scopes.append(scope)
        return {"receipt": await scope.call("delegate")}

    async def ship():
        return "shipped"

    return tiny(outer, tools=[delegate, ship], **options)


async def test_a_tool_with_rules_does_not_start_over_unasked_after_a_pause_inside_it(paid):
    program = delegating(paid, lambda scope: scope.call("ship", needs_approval=True), rules={"delegate": Rules()})
    async with local(program) as client:
        session = client.session("s", "tiny")
        inner, outer = (await session.start({})).asks
        assert (inner.tool, outer.kind) == ("ship", "unknown_outcome")
        assert ((await session.approve(inner.id)).status, paid) == ("waiting", ["outer"])
        assert (await session.approve(outer.id)).state == {"receipt": "shipped"}


async def test_a_tool_that_a_limit_stops_does_not_start_over_unasked(paid):
    async def reply():
        return "ok"

    async def chatty(scope):
        return [await scope.ask_model(str(number), reply) for number in range(3)]

    async with local(delegating(paid, chatty, limits=Limits(steps=2))) as client:
        limit, cut_off = (await client.session("s", "tiny").start({})).asks
        assert (limit.cause, cut_off.kind) == ("limit", "unknown_outcome")
        assert ((await client.session("s").approve(limit.id)).status, paid) == ("waiting", ["outer"])


@pytest.mark.parametrize("rules", [{}, {"delegate": Rules()}])
async def test_a_tool_that_runs_again_asks_its_failed_model_again(paid, rules):
    replies = [ValueError("bad"), "fine"]

    async def reply():
        if isinstance(next_reply := replies.pop(0), Exception):
            raise next_reply
        return next_reply

    async with local(delegating(paid, lambda scope: scope.ask_model("Hi", reply), rules=rules)) as client:
        [ask] = (await client.session("s", "tiny").start({})).asks
        assert (ask.kind, ask.tool) == ("unknown_outcome", "delegate")
        assert (await client.session("s").approve()).state == {"receipt": "fine"}


async def test_a_message_interrupts_an_approval_inside_a_tool(paid):
    async def inner(scope):
        return await scope.call("ship", needs_approval=len(paid) == 1)

    async with local(delegating(paid, inner, converses=True)) as client:
        session = client.session("s", "tiny")
        assert (await session.send("Ship it")).status == "waiting"
        assert (await session.send("Never mind", if_busy="interrupt")).status == "idle"


async def test_a_message_interrupts_once_the_running_tool_has_ended():
    began, go_on = asyncio.Event(), asyncio.Event()

    async def pay(amount):
        began.set()
        await go_on.wait()

    async with local(tiny(paying, tools=[pay], converses=True)) as client:
        session = client.session("s", "tiny")
        await session.send("Pay", wait=False)
        await began.wait()
        await session.send("Stop", if_busy="interrupt", wait=False)
        await until(lambda: queued(session))
        go_on.set()
        view = await session.wait()
        assert view.status == "idle" and "ran and took effect" in view.state["messages"][2]["content"]


async def queued(session):
    return (await session.view()).queued


async def test_a_swallowed_pause_does_not_end_the_turn(pay, paid):
    async def careless(scope, values):
        raise RuntimeError(await asyncio.gather(scope.call("pay", amount=1), return_exceptions=True))

    async with local(tiny(careless, tools=[pay], rules={"pay": Rules(approval=True)})) as client:
        assert ((await client.session("s", "tiny").start({})).status, paid) == ("waiting", [])


async def test_calls_that_hold_up_the_event_loop_still_go_through(pay, paid):
    async def blocking(scope, values):
        return {"receipt": scope.run.wait(scope.call("pay", amount=3))}

    async with local(tiny(blocking, tools=[pay])) as client:
        assert (await client.session("s", "tiny").start({})).state == {"receipt": "paid 3"}


async def test_limits_and_breakpoints_pause_it(pay, paid):
    async with local(tiny(paying, paying, paying, tools=[pay], limits=Limits(steps=2))) as client:
        session = client.session("s", "tiny")
        [ask] = (await session.start({})).asks
        assert (ask.cause, paid) == ("limit", [5, 5])
        assert (await session.approve()).status == "done"
        [ask] = (await session.start({}, pause_before=["pay"])).asks
        assert (ask.cause, len(paid)) == ("breakpoint", 3)


async def test_a_fork_asks_again_and_keeps_what_had_finished(pay, paid):
    async def both(scope, values):
        await scope.call("pay", amount=1)
        return {"receipt": await scope.call("pay", needs_approval=True, amount=values["amount"])}

    async with local(tiny(both, tools=[pay])) as client:
        session = client.session("s", "tiny")
        waiting = await session.start({"amount": 2})
        await session.reject()
        fork = await session.fork("f", at=waiting.checkpoint)
        assert ((await fork.approve()).state["receipt"], paid) == ("paid 2", [1, 2])


async def test_steering_is_refused():
    async def echo(scope, values):
        scope.say("hi")

    async with local(tiny(echo, converses=True)) as client:
        with pytest.raises(Refused, match="can't be steered"):
            await client.session("s", "tiny").send("a", if_busy="steer")


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"pai": Rules()}, 'has rules for "pai", and no such tool. Is it "pay"?'),
        ({"pay": True}, "must be a `Rules`"),
        ({"pay": Rules(approval=True, fresh_for=5)}, 'The rules for "pay" are wrong'),
    ],
)
def test_wrong_rules_are_refused(pay, rules, problem):
    with pytest.raises(DefinitionError) as refusal:
        tiny(paying, tools=[pay], rules=rules)
    assert problem in str(refusal.value)


def test_an_object_of_no_framework_is_refused():
    with pytest.raises(DefinitionError, match=r"takes a compiled LangGraph graph, .* not builtins\.dict"):
        host("x", {})


@pytest.mark.parametrize(
    ("version", "problem"),
    [(None, "Hosting langgraph needs"), ("0.6.1", "and 0.6.1 is installed"), ("1.4.0", "before 1.4")],
)
def test_a_missing_extra_or_an_unknown_version_is_refused(monkeypatch, version, problem):
    def installed(name):
        if version is None:
            raise metadata.PackageNotFoundError(name)
        return version

    monkeypatch.setattr(metadata, "version", installed)
    with pytest.raises(DefinitionError) as refusal:
        host("x", type("Graph", (), {"__module__": "langgraph.graph"})())
    assert problem in str(refusal.value) and 'pip install ".[langgraph]"' in str(refusal.value)
