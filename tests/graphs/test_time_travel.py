import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

from tests.support import entries, note, notes, ran
from threadline import Agent, Ask, Context, Graph, tool
from threadline.edges.store.layout import CHECKPOINTS
from threadline.errors import ForkWarning, NotFound, Refused
from threadline.testing import call, worker

pytestmark = [pytest.mark.usefixtures("env"), pytest.mark.all_stores]


class Log(BaseModel):
    items: Annotated[list[str], operator.add] = []
    title: str = "untitled"
    answer: str = ""


def asking_graph(state=Log, last="last", **options):
    graph = Graph("g", state, **options)
    graph.step(name="first")(lambda state: {"items": ["first"]})
    graph.step(name="ask", after="first")(lambda state: Ask("Well?", into="answer"))
    graph.step(name=last, after="ask")(lambda state: note(last, state=state.model_dump()) or {"items": [last]})
    return graph


@tool(approval=True)
def pay(ctx: Context, amount: int) -> str:
    note("pay", amount=amount, key=ctx.idempotency_key)
    return "paid"


async def test_each_item_is_there_once_across_edit_and_fork_and_branches_stay_apart(sid):
    async with worker(asking_graph()) as client:
        original = client.session(sid, "g")
        paused = await original.start()
        one = await original.fork(f"{sid}-1", paused.checkpoint)
        two = await original.fork(f"{sid}-2", 2, {"title": "two"})
        edited = await one.edit({"items": ["replaced"]}, by="dana")
        assert (edited.status, edited.state["items"]) == ("waiting", ["replaced"])
        assert [entry.by for entry in await entries(one, "edited")] == ["dana"]

        states = [(await session.answer(value="yes")).state for session in (original, one, two)]
        assert [(state["items"], state["title"]) for state in states] == [
            (["first", "last"], "untitled"),
            (["replaced", "last"], "untitled"),
            (["first", "last"], "two"),
        ]
        assert await two.state(at=2) == await original.state(at="2")
        deep = await one.fork(f"{sid}-3", edited.checkpoint)
        assert (await deep.answer(value="no")).state["items"] == ["replaced", "last"]

        own = client.store.db.find(CHECKPOINTS.where(session=one.id).by("seq").first(1), "seq")
        assert own == [(int(paused.checkpoint) + 1,)]
        assert len({(await session.view()).trace_id for session in (original, one, two, deep)}) == 4


async def test_refused_edits_and_forks_name_the_cause_and_change_nothing(sid):
    async with worker(asking_graph()) as client:
        session = client.session(sid, "g")
        before = await session.start()
        with pytest.raises(Refused, match='no field "colour"'):
            await session.edit({"colour": "red"})
        with pytest.raises(Refused, match="items"):
            await session.edit({"title": "fine", "items": 3})
        with pytest.raises(NotFound, match="no checkpoint 99"):
            await session.fork(f"{sid}-1", 99)
        with pytest.raises(NotFound, match="no checkpoint x"):
            await session.state(at="x")
        with pytest.raises(NotFound, match='no field "colour"'):
            await session.history("colour")
        with pytest.raises(Refused, match="exists already"):
            await session.fork(sid, 1)
        with pytest.raises(Refused, match='no field "colour"'):
            await session.fork(f"{sid}-1", 1, {"colour": "red"})
        after = await session.view()
        assert [sent.signal for sent in after.refused] == ["edit", "edit", "fork"]
        assert after.model_copy(update={"refused": []}) == before and [view.id for view in await client.sessions()] == [
            sid
        ]
        assert (await (await session.fork(f"{sid}-1", 1)).view()).status == "waiting"


async def test_a_fork_from_before_or_at_an_approval_warns_asks_again_and_has_new_keys(model, sid):
    model.script = lambda request: call("pay", amount=5) if len(request.messages) == 1 else "Paid."
    async with worker(Agent("a", model="scripted", tools=[pay])) as client:
        session = client.session(sid, "a")
        asked = int((await session.send("Pay")).checkpoint)
        await session.approve()
        for at in (asked, asked + 1):
            with pytest.warns(ForkWarning, match="pay"):
                fork = await session.fork(f"{sid}-{at}", at)
            assert (await fork.view()).asks[0].kind == "approval" and ran() == ["pay"]
        assert (await fork.approve()).reply == "Paid."
    assert len({item["key"] for item in notes("pay")}) == 2


async def test_a_fork_warns_of_a_payment_that_only_its_key_makes_safe_and_not_of_a_read(model, sid):
    small = tool(name="small", approval=lambda args: False, idempotent=True)(pay.function)
    read = tool(name="read")(pay.function)
    calls = [call("small", amount=1), call("read", amount=0)]
    model.script = lambda request: calls if len(request.messages) == 1 else "Paid."
    async with worker(Agent("a", model="scripted", tools=[small, read])) as client:
        session = client.session(sid, "a")
        await session.send("Pay")
        with pytest.warns(ForkWarning, match="run small after"):
            await session.fork(f"{sid}-1", 1)


async def test_an_agents_conversation_is_edited_and_forked_but_never_left_invalid(model, sid):
    model.script = lambda request: f"You said {request.messages[-1]['content']}"
    async with worker(Agent("a", model="scripted")) as client:
        session = client.session(sid, "a")
        await session.send("red")
        for messages, cause in (
            ([{"role": "tool", "content": "x", "tool_call_id": "c"}], "one result straight after"),
            ([{"role": "assistant", "tool_calls": [{"id": "c", "name": "t", "arguments": "{}"}]}], "no result"),
            ([{"role": "user", "contnet": "x"}], "contnet"),
            ([{"role": "user", "files": [{"media_type": "image/png", "data": "%"}]}], "not base64"),
        ):
            with pytest.raises(Refused, match=cause):
                await session.edit({"messages": messages})
        fork = await session.fork(f"{sid}-1", 1, {"messages": [{"role": "user", "content": "blue"}]})
        assert (await fork.view()).reply == "You said blue"
        await session.edit({"messages": [{"role": "user", "content": "green"}]})
        assert (await session.resume()).reply == "You said green"


class Grown(BaseModel):
    items: Annotated[list[str], operator.add] = []
    answer: str = ""
    extra: int = 7


class Renamed(BaseModel):
    items: Annotated[list[str], operator.add] = []
    heading: str
    reply: str = ""


def rename(state):
    for old, new in (("title", "heading"), ("answer", "reply")):
        if old in state:
            state[new] = state.pop(old)
    return state


async def test_a_state_that_gains_and_loses_fields_during_a_pause_takes_defaults_and_hides_the_rest(sid):
    async with worker(asking_graph()) as client:
        await client.session(sid, "g").start({"title": "old"})
    async with worker(asking_graph(Grown)) as client:
        session = client.session(sid)
        view = await session.answer(value="yes")
        assert view.state == {"items": ["first", "last"], "title": "old", "answer": "yes", "extra": 7}
        assert notes("last")[0]["state"] == {"items": ["first"], "answer": "yes", "extra": 7}
        assert (await session.state(at=1))["title"] == "old"


async def test_a_renamed_field_fails_by_name_keeps_the_answer_and_resumes_with_a_migration(sid):
    async with worker(asking_graph()) as client:
        await client.session(sid, "g").start({"title": "kept"})
    async with worker(asking_graph(Renamed)) as client:
        view = await client.session(sid).answer(value="yes")
        assert view.status == "failed" and "heading" in view.error and "migrate" in view.error
    async with worker(asking_graph(Renamed, migrate=rename)) as client:
        assert (await client.session(sid).resume()).status == "done"
    assert notes("last")[0]["state"] == {"items": ["first"], "heading": "kept", "reply": "yes"}


async def test_a_removed_next_step_or_program_fails_by_name_and_nothing_runs_in_its_place(sid):
    async with worker(asking_graph()) as client:
        await client.session(sid, "g").start()
    async with worker(asking_graph(last="other")) as client:
        view = await client.session(sid).answer(value="yes")
        assert view.status == "failed" and 'step "last"' in view.error and ran() == []
    async with worker(Agent("unrelated", model="scripted")) as client:
        assert 'no graph named "g"' in (await client.session(sid).resume()).error
    async with worker(asking_graph()) as client:
        assert (await client.session(sid).resume()).state["items"] == ["first", "last"]
