import operator
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.support import cli_json, entries, gate, is_open, note, notes, open_gate, ran, until
from threadline import Agent, Ask, Context, Goto, Graph, Limits, Retry, tool
from threadline.errors import Refused
from threadline.testing import call, worker

pytestmark = pytest.mark.usefixtures("env")


class Log(BaseModel):
    items: Annotated[list[str], operator.add] = []
    count: int = 0
    ok: bool = False


def adding(graph, name, **options):
    """A step that notes that it ran and adds its name."""

    def step(state: Log) -> dict:
        note(name)
        return {"items": [name]}

    return graph.step(name=name, **options)(step)


async def test_parallel_updates_merge_in_declaration_order_and_an_uneven_join_runs_once(sid):
    graph = Graph("g", Log)

    @graph.step()
    async def first(state: Log) -> dict:
        await until(lambda: notes("second"))
        return {"items": ["first"]}

    adding(graph, "second")
    adding(graph, "longer", after="second")
    adding(graph, "join", after=[first, "longer"])
    async with worker(graph) as client:
        session = client.session(sid, graph)
        view = await session.start()
        assert (view.status, view.state["items"]) == ("done", ["first", "second", "longer", "join"])
        merged = next(item for item in await session.history("items") if "first" in item.writers)
        assert [(change.writer, change.op, change.value) for change in merged.changes] == [
            ("first", "append", ["first"]),
            ("second", "append", ["second"]),
        ]
        assert merged.next == ["longer"]


async def test_goto_loops_and_chooses_a_branch_and_the_join_takes_the_branch_that_ran(sid):
    graph = Graph("g", Log)

    @graph.step()
    def count(state: Log) -> Goto:
        return Goto(count, update={"count": state.count + 1}) if state.count < 3 else Goto("right")

    adding(graph, "left", after=count)
    adding(graph, "right", after=count)
    adding(graph, "join", after=["left", "right"])
    async with worker(graph) as client:
        assert (await client.session(sid, graph).start()).state == {"items": ["right", "join"], "count": 3, "ok": False}


async def test_a_loop_pauses_at_its_step_limit_until_a_person_raises_it(sid):
    graph = Graph("g", Log, limits=Limits(steps=3))

    @graph.step()
    def spin(state: Log) -> Goto:
        return Goto(spin, update={"count": state.count + 1})

    async with worker(graph) as client:
        session = client.session(sid, graph)
        view = await session.start()
        assert (view.status, view.state["count"]) == ("waiting", 3) and "limit on steps" in view.asks[0].question
        assert (await session.approve()).state["count"] == 6
        assert (await session.answer(value={"steps": 8})).state["count"] == 8
        assert (await session.reject()).status == "cancelled"


async def test_when_one_of_three_parallel_steps_fails_resume_runs_only_that_one(sid):
    graph = Graph("g", Log)
    adding(graph, "a")

    @graph.step(retry=Retry(attempts=2, delay=0.01))
    def b(state: Log) -> dict:
        note("b")
        if not is_open("fixed"):
            raise RuntimeError("broken")
        return {"items": ["b"]}

    adding(graph, "c")
    async with worker(graph) as client:
        session = client.session(sid, graph)
        view = await session.start()
        assert view.status == "failed" and '"b"' in view.error and "broken" in view.error
        with pytest.raises(Refused, match="hasn't finished"):
            await session.start()
        open_gate("fixed")
        assert (await session.resume()).state["items"] == ["a", "b", "c"]
    assert sorted(ran()) == ["a", "b", "b", "b", "c"]


async def test_two_writers_to_a_field_with_no_reducer_fail_by_name(sid):
    graph = Graph("g", Log)
    for name in ("one", "two"):
        graph.step(name=name)(lambda state: {"count": 1})
    async with worker(graph) as client:
        view = await client.session(sid, graph).start()
    assert view.status == "failed" and '"one" and "two" both wrote "count"' in view.error


@pytest.mark.parametrize(
    ("returned", "cause"),
    [
        ({"nothing": 1}, 'no field "nothing"'),
        ({"count": "many"}, "count"),
        ({"items": "x"}, "items"),
        (Log(), "only the fields that changed"),
        (Goto("nowhere"), '"nowhere"'),
        (Ask("?", into="nothing"), 'no field "nothing"'),
    ],
)
async def test_a_wrong_return_value_fails_at_once_and_resume_runs_the_fixed_step(sid, returned, cause):
    graph = Graph("g", Log)
    graph.step(name="step")(lambda state: None if is_open("fixed") else returned)
    async with worker(graph) as client:
        session = client.session(sid, graph)
        view = await session.start()
        assert view.status == "failed" and cause in view.error and len(await entries(session, "faulted")) == 1
        open_gate("fixed")
        assert (await session.resume()).status == "done"


async def test_an_answer_is_checked_and_written_and_the_step_does_not_run_again(sid):
    graph = Graph("g", Log)

    @graph.step()
    def how_many(state: Log) -> Ask:
        note("how_many")
        return Ask("How many?", into="count")

    graph.step(name="sure", after=how_many)(lambda state: Ask(f"{state.count}?", into="ok"))
    graph.step(name="why", after="sure")(lambda state: Ask("Why?", into="items"))
    graph.step(name="late", after="why")(lambda state: Ask("More?", into="items", deadline=0.1, default="no"))
    async with worker(graph) as client:
        session = client.session(sid, graph)
        assert (await session.start()).asks[0].kind == "question"
        with pytest.raises(Refused, match="count"):
            await session.answer(value="several")
        with pytest.raises(Refused, match="needs an answer"):
            await session.approve()
        assert (await session.answer("a1", 4)).asks[0].question == "4?"
        await session.approve()
        await session.answer(value="because")

        async def done():
            return (await session.view()).status == "done"

        await until(done)
        assert await session.state() == {"items": ["because", "no"], "count": 4, "ok": True}
    assert ran() == ["how_many"]


async def test_a_finished_graph_starts_again_with_its_state_and_bad_input_changes_nothing(sid):
    graph = Graph("g", Log)
    adding(graph, "a")
    async with worker(graph) as client:
        session = client.session(sid, "g")
        for given, cause in (({"count": "x"}, "count"), ({"nothing": 1}, 'no field "nothing"')):
            with pytest.raises(Refused, match=cause):
                await session.start(given)
            assert await client.sessions() == []
        before = (await session.start({"items": ["in"], "count": 5})).checkpoint
        with pytest.raises(Refused, match="count"):
            await session.start({"count": "x"})
        with pytest.raises(Refused, match="takes no messages"):
            await session.send("Hello")
        assert (await session.view()).checkpoint == before
        view = await session.start(Log(items=["again"]))
    assert view.state == {"items": ["in", "a", "again", "a"], "count": 5, "ok": False}


async def test_a_retried_step_does_not_pay_again_for_a_model_call(model, sid):
    class Verdict(BaseModel):
        score: int

    graph = Graph("g", Log)

    @graph.step(retry=Retry(delay=0.01))
    async def judge(state: Log, ctx: Context) -> dict:
        text = await ctx.llm("A word", model="scripted")
        if ctx.attempt == 1:
            raise OSError("after the call")
        return {"items": [text], "count": (await ctx.llm("Score", model="scripted", output=Verdict)).score}

    model.script = ["word", "not JSON", '{"score": 7}']
    async with worker(graph) as client:
        session = client.session(sid, graph)
        view = await session.start()
        assert (view.state["items"], view.state["count"]) == (["word"], 7) and view.usage.tokens > 0
        assert [entry.attempt for entry in await entries(session, "prompted")] == [1, 2, 2]
        assert client.store.scratch.notes(sid, "s1") == {}
    assert len(model.requests) == 3


async def test_an_agent_is_a_step_and_its_approval_surfaces_on_the_graph(model, sid):
    @tool(approval=True)
    def pay() -> str:
        note("pay")
        return "paid"

    graph = Graph("g", Log)
    step = graph.agent(Agent("clerk", model="scripted", tools=[pay]), prompt=lambda s: f"Pay {s.count}", into="items")
    adding(graph, "last", after=step)
    model.script = [call("pay"), "All paid."]
    async with worker(graph) as client:
        session = client.session(sid, graph)
        assert (await session.start({"count": 3})).asks[0].tool == "pay"
        assert (await session.approve()).state["items"] == ["All paid.", "last"]
    assert model.requests[0].messages[0]["content"] == "Pay 3" and ran() == ["pay", "last"]


async def test_breakpoints_pause_before_and_after_and_an_edit_reaches_the_next_step(sid):
    graph = Graph("g", Log)
    adding(graph, "a")
    graph.step(name="b", after="a")(lambda state: {"items": [f"b saw {state.count}"]})
    adding(graph, "c", after="b")
    async with worker(graph) as client:
        session = client.session(sid, graph)
        with pytest.raises(Refused, match='no step "z"'):
            await session.start(pause_before=["z"])
        view = await session.start(pause_before=["b"], pause_after=["b", "c"])
        assert (view.status, view.next, view.state["items"]) == ("waiting", ["b"], ["a"])
        await session.edit({"count": 9})
        assert (await session.resume()).state["items"] == ["a", "b saw 9"] and ran() == ["a"]
        assert (await session.resume()).status == "waiting"
        assert (await session.resume()).status == "done"


async def test_an_empty_list_clears_breakpoints_from_the_client_and_the_command_line(sid, model):
    model.script = ["One.", "Two."]
    graph, agent = Graph("g", Log), Agent("talker", model="m")
    adding(graph, "a")
    adding(graph, "b", after="a")
    async with worker(graph, agent) as client:
        assert (await client.session(sid, graph).start(pause_before=["a", "b"])).status == "waiting"
        assert (await cli_json("resume", sid, "--pause-before", ""))["status"] == "done"
        talk = client.session(f"{sid}-talk", agent)
        assert (await talk.send("One", pause_before=["model"])).status == "waiting"
        assert (await talk.resume()).status == "idle"
        assert (await talk.send("Two", pause_before=[])).status == "idle"


async def test_an_edit_while_a_step_runs_is_refused(sid):
    graph = Graph("g", Log)

    @graph.step()
    async def slow(state: Log) -> None:
        note("slow")
        await gate("slow")

    async with worker(graph) as client:
        session = client.session(sid, graph)
        await session.start(wait=False)
        await until(ran)
        with pytest.raises(Refused, match=r"while a step runs \(slow\)"):
            await session.edit({"count": 1})
        open_gate("slow")
        assert (await session.wait()).state["count"] == 0


async def test_values_that_json_lacks_come_back_to_the_next_step_as_they_were(sid):
    class Odd(BaseModel):
        text: str = ""
        number: float = 0
        big: int = 0
        data: bytes = b""
        money: Decimal = Decimal(0)
        day: date | None = None
        ranks: dict[int, tuple[int, str]] = {}

    sent = {
        "text": "a\0b",
        "number": float("inf"),
        "big": 2**200,
        "data": b"\xff\0",
        "money": Decimal("1.10"),
        "day": date(2030, 1, 2),
        "ranks": {1: (2, "x")},
    }
    seen = []
    graph = Graph("g", Odd)
    graph.step(name="write")(lambda state: sent)
    graph.step(name="read", after="write")(lambda state: seen.append(dict(state)))
    async with worker(graph) as client:
        assert (await client.session(sid, graph).start()).status == "done"
    assert seen == [sent] and str(seen[0]["money"]) == "1.10"


async def test_a_step_that_changes_its_state_in_place_changes_nothing(sid):
    class Nested(BaseModel):
        data: dict = {"list": [1]}

    graph = Graph("g", Nested)
    graph.step(name="meddle")(lambda state: state.data["list"].append(2))
    graph.step(name="read", after="meddle")(lambda state: note("read", data=state.data))
    async with worker(graph) as client:
        await client.session(sid, graph).start()
    assert notes("read")[0]["data"] == {"list": [1]}


async def test_a_killed_worker_does_not_run_the_finished_step_or_its_model_call_again(deploy, client, model, sid):
    app = """
        from pydantic import BaseModel
        from tests.support import gate, note
        from threadline import Graph

        class State(BaseModel):
            word: str = ""

        graph = Graph("g", State)
        graph.step(name="first")(lambda state: note("first"))

        @graph.step(after="first")
        async def second(state, ctx):
            word = await ctx.llm("A word", model="scripted")
            note("second")
            await gate("second")
            return {"word": word}

        graph.step(name="third", after=second)(lambda state: note("third"))
    """
    model.script = ["once"]
    process, session = deploy(app), client.session(sid, "g")
    await session.start(wait=False)
    await until(lambda: notes("second"))
    process.kill()
    open_gate("second")
    process.start()
    assert (await session.wait()).state == {"word": "once"}
    assert ran() == ["first", "second", "second", "third"] and len(model.requests) == 1
    assert [entry.attempt for entry in await entries(session, "prompted")] == [1]
