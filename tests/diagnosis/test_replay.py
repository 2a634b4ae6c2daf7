import json
import operator
import warnings
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.diagnosis.support import holding
from tests.support import cli, note, ran
from threadline import Agent, Ask, Blocked, Context, Graph, Retry, tool
from threadline.diagnosis.replay import replay
from threadline.errors import Refused
from threadline.testing import HttpError, call, worker

pytestmark = pytest.mark.usefixtures("env")

statuses = {}


@tool(fresh_for=0)
def look_up(order: str, why: str = "") -> str:
    note("look_up")
    return statuses.get(order, "paid")


def make(approval=True, instructions="Help.", **options):
    @tool(approval=approval)
    def refund(amount: float) -> str:
        note("refund")
        return f"refunded {amount:g}"

    return Agent("support", model="scripted", instructions=instructions, tools=[look_up, refund], **options)


support = make(on_ask=lambda notice: note("hook"))
REFUND = [call("look_up", order="A"), call("refund", amount=120), "Refunded.", "Goodbye."]


@pytest.fixture
async def past(model, sid):
    """A session of two turns, whose worker has gone."""
    model.script = REFUND
    async with worker(support) as client:
        session = client.session(sid, support)
        await session.send("Refund A")
        await session.approve(arguments={"amount": 100})
        await session.send("Thanks")
    return session


async def again(session, model, script, program=support, **options):
    model.script = script
    (result,) = await replay(session.client, [session.id], [program], **options)
    return result


def everything(store):
    tables = ("sessions", "checkpoints", "notes", "deltas", "memories", "memory_uses", "programs")
    return [store.db.query(f"SELECT * FROM {table}") for table in tables]


async def test_a_check_that_has_no_verdict_on_record_runs_but_none_of_its_recorded_calls(past, model):
    def stricter(text):
        if text == "Thanks":
            raise Blocked("Call us.")

    async def reports(text, ctx):
        await ctx.once("report", note, "report")

    before, result = ran(), await again(past, model, REFUND, make(check_input=stricter))
    assert (result.turns, result.model_calls, result.divergence.replayed.text) == (1, 3, "blocked: Call us.")
    result = await again(past, model, REFUND, make(check_input=reports))
    assert result.outcome == "error" and "a replay doesn't run it" in result.error and ran() == before


async def test_other_wording_is_the_same_unless_strict_and_nothing_runs_or_is_written(past, model):
    before, stored = ran(), everything(past.client.store)
    reworded = [["One moment.", call("look_up", order="A", why="")], call("refund", amount=120.0), "Done!", "Bye."]
    result = await again(past, model, reworded, make(instructions="Help more.", on_ask=lambda notice: note("hook")))
    assert (result.outcome, result.turns, result.model_calls) == ("same", 2, 4)
    assert model.requests[-1].instructions == "Help more."
    assert "refunded 100" in model.requests[-1].messages[4]["content"]
    assert (await again(past, model, REFUND, strict=True)).outcome == "same"
    found = (await again(past, model, [*REFUND[:3], "Bye."], strict=True)).divergence
    assert (found.turn, found.recorded.text, found.replayed.text) == (2, "Goodbye.", "Bye.")
    assert ran() == before and everything(past.client.store) == stored


async def test_it_stops_at_the_first_call_ask_or_reply_that_differs(past, model):
    asked = await holding(past, "asked")
    result = await again(past, model, [REFUND[0], call("refund", amount=200)])
    found = result.divergence
    assert (result.outcome, result.model_calls, found.turn, found.checkpoint) == ("diverged", 2, 1, asked)
    assert (found.recorded.text, found.replayed.text) == ('{"amount":120}', '{"amount":200}')

    found = (await again(past, model, REFUND, make(approval=False))).divergence
    assert (found.recorded.kind, found.replayed.kind) == ("ask", "result")
    found = (await again(past, model, [REFUND[0], "No."])).divergence
    assert (found.recorded.kind, found.replayed.kind) == ("call", "assistant")

    chatty = [call("look_up", order="A", why="to check"), *REFUND[1:]]
    assert (await again(past, model, chatty)).outcome == "diverged"
    assert (await again(past, model, chatty, ignore=["look_up.why"])).outcome == "same"
    with pytest.raises(Refused, match=r"look_up\.why"):
        await again(past, model, chatty, ignore=["look_up.wyh"])


async def test_a_model_that_fails_is_retried_and_then_an_error_not_a_divergence(past, model):
    patient = make(retry=Retry(attempts=2, delay=0.01))
    assert (await again(past, model, [HttpError(503), *REFUND], patient)).outcome == "same"
    result = await again(past, model, [HttpError(401, "Wrong key.")])
    assert (result.outcome, result.divergence) == ("error", None) and "Wrong key" in result.error

    broken = make(approval=lambda arguments: 1 / 0)
    assert "ZeroDivisionError" in (await again(past, model, REFUND, broken)).divergence.summary


async def test_the_command_takes_many_sessions_and_tells_divergence_from_error(past, model, tmp_path):
    app = tmp_path / "app.py"
    app.write_text("from tests.diagnosis.test_replay import support\n")
    model.script = REFUND
    done = await cli("replay", "--program", "support", app)
    assert (done.returncode, done.stdout.splitlines()[0].split()[:2]) == (0, ["same", past.id]), done.stderr

    model.script = lambda request: "\x1b[2J[bold]No."
    done = await cli("replay", past.id, app)
    assert done.returncode == 3 and r"\x1b[2J[bold]No." in done.stdout
    done = await cli("replay", past.id, "nobody", app, "--json")
    assert (done.returncode, [result["outcome"] for result in json.loads(done.stdout)]) == (1, ["diverged", "error"])
    done = await cli("replay", app)
    assert done.returncode == 1 and "Name sessions" in done.stderr and "Traceback" not in done.stderr


async def test_rejections_rechecks_cancels_edits_forks_and_open_asks_replay_as_they_went(model, sid):
    both = [call("look_up", order=sid), call("look_up", order="B")]
    script = [
        both,
        call("refund", amount=1),
        "Not refunded.",
        call("refund", amount=2),
        "Hi.",
        call("refund", amount=3),
    ]
    model.script = script
    async with worker(support) as client:
        session = client.session(sid, support)
        await session.send("Refund", context={"user": "7"}, pause_before=["look_up"])
        await session.resume()
        statuses[sid] = "refunded"
        await session.approve()
        while (view := await session.view()).asks[0].cause == "breakpoint":
            await session.resume()
        assert view.asks[0].cause == "stale_read"
        await session.reject(reason="Done already")
        await session.send("Try again")
        await session.cancel()
        await session.edit({"messages": [{"role": "user", "content": "Start over"}]})
        await session.resume()
        await session.send("Once more")
        sent = [request.messages for request in model.requests]
        model.script = ["Refunded."]
        with warnings.catch_warnings(action="ignore"):
            fork = await session.fork(f"{sid}-fork")
        await fork.reject()

    result = await again(session, model, script, strict=True)
    assert (result.outcome, result.turns) == ("same", 4), result
    assert [[m["content"] for m in request.messages] for request in model.requests[-6:]] == [
        [m["content"] for m in messages] for messages in sent
    ]
    assert (await again(session, model, [both[::-1], *script[1:]])).outcome == "same"
    assert (await again(fork, model, [*script, "Refunded."], strict=True)).outcome == "same"


async def test_an_instructions_function_reads_memory_from_the_record_and_writes_none(model, sid):
    async def instructions(ctx: Context):
        name = await ctx.memory.get(("user",), "name")
        await ctx.memory.put(("user",), "name", "someone else")
        return f"Greet {name.value} of {ctx.context['shop']}."

    greeter, model.script = make(instructions=instructions), ["Hello."]
    async with worker(greeter) as client:
        await client.memory.put(("user",), "name", "Ada")
        session = client.session(sid, greeter)
        await session.send("Hi", context={"shop": "Acme"})
    assert (await again(session, model, ["Hi."], greeter)).outcome == "same"
    assert model.requests[-1].instructions == "Greet Ada of Acme."
    assert (await client.memory.get(("user",), "name")).version == 2


def article(reducer=operator.add, skip_review=False):
    class Article(BaseModel):
        topic: str
        text: str = ""
        score: Annotated[int, reducer] = 0
        ok: bool = False

    graph = Graph("article", Article)

    @graph.step()
    def edit(state: Article) -> dict:
        note("edit")
        return {"score": 2}

    writer = graph.agent(Agent("writer", model="scripted"), prompt=lambda state: state.topic, into="text", after=edit)
    if not skip_review:

        @graph.step(after=writer)
        def review(state: Article) -> Ask:
            note("review")
            return Ask("Good?", into="ok")

    return graph


async def test_a_graphs_steps_come_from_the_record_while_edges_reducers_and_agents_run_again(model, sid):
    model.script = lambda request: "A text."
    async with worker(article()) as client:
        session = client.session(sid, "article")
        for input in ({"topic": "cats", "score": 5}, {"topic": "dogs", "score": 1}):
            await session.start(input)
            await session.approve()
    before = ran()
    result = await again(session, model, lambda request: "Other words.", article())
    assert (result.outcome, result.turns, result.answered) == ("same", 2, 4), result
    assert model.requests[-1].messages[0]["content"] == "dogs"
    found = (await again(session, model, model.script, article(reducer=max))).divergence
    assert (found.recorded.name, found.recorded.text, found.replayed.text) == ("score", "set 7", "set 5")
    found = (await again(session, model, model.script, article(skip_review=True))).divergence
    assert (found.recorded.name, found.replayed) == ("review", None)
    assert ran() == before
