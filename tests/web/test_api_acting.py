"""The API's POSTs and its event stream, with a worker."""

import asyncio
import signal
import sys

import pytest
from fastapi import FastAPI, Request
from pydantic import BaseModel
from sse_starlette import ServerSentEvent

from tests.models.test_stream import held
from tests.support import entries, gate, note, notes, open_gate, serving, until
from tests.web import stores
from tests.web.calls import api_of, caller, events, failure, hosting
from threadline import Agent, Approval, Ask, Graph, Wait, tool
from threadline.edges.devserver.processes import free_port
from threadline.edges.store.layout import CHECKPOINTS
from threadline.edges.store.removal import remove
from threadline.testing import call
from threadline.web.api import sse


@tool(approval=Approval(count=2, roles=["finance"]), idempotent=False)
async def pay(amount: int) -> str:
    note("pay", amount=amount)
    await gate("pay")
    return "Paid"


class Order(BaseModel):
    count: int = 0
    colour: str = ""
    receipt: dict = {}


clerk, orders = Agent("clerk", model="small", tools=[pay]), Graph("orders", Order)


@orders.step()
def choose(state):
    return Ask("Which colour?", into="colour")


@orders.step(after=choose)
def settle(state):
    return Wait("settled", into="receipt")


@pytest.fixture
async def api(client):
    async with api_of(client) as http:
        yield http


@pytest.mark.filterwarnings("ignore::threadline.errors.ForkWarning")
async def test_a_conversation_with_an_approval_and_a_fork(api, client, model, sid):
    model.script = ["Hello", call("pay", amount=5), "Done"]
    path, first = f"/sessions/{sid}%2F1", {"text": "Hi", "program": "clerk"}
    async with serving(clerk):
        assert failure(await api.post(f"{path}/messages", json=first | {"program": "clrk"})) == (404, "not_found")
        sent = await api.post(f"{path}/messages", json=first, headers={"Idempotency-Key": "m1"})
        assert (sent.status_code, sent.json()["id"], sent.json()["reply"]) == (200, f"{sid}/1", "Hello")
        assert (await api.post(f"{path}/messages", json={"text": "Pay"})).json()["asks"][0]["tool"] == "pay"
        assert (await api.post(f"{path}/messages", json=first | {"message_id": "m1"})).json()["reply"] == "Hello"
        both = await api.post(f"{path}/messages", json=first | {"message_id": "m1"}, headers={"Idempotency-Key": "m2"})
        assert failure(both) == (422, "invalid")

        approve, finance = f"{path}/asks/a1/approve", {"roles": ["finance"]}
        for body, said in [(finance, "say who decides"), ({"by": "dana"}, "finance")]:
            refused = await api.post(approve, json=body)
            assert failure(refused) == (409, "refused") and said in refused.json()["message"]
        [ask] = (await api.post(approve, json=finance | {"by": "dana", "arguments": {"amount": 4}})).json()["asks"]
        slow = await api.post(f"{path}/asks/{ask['id']}/approve?wait=0.05", json=finance | {"by": "lee"})
        assert (slow.status_code, slow.headers["Threadline-Pending"], slow.json()["status"]) == (202, "work", "running")
        open_gate("pay")
        session = client.session(f"{sid}/1")
        assert (await session.wait()).reply == "Done" and [ran["amount"] for ran in notes("pay")] == [4]
        assert [entry.by for entry in await entries(session, "received")] == ["http", "http"]

        branch = {"new_id": f"{sid}-b", "checkpoint": sent.json()["checkpoint"]}
        assert "has already run pay" in (await api.post(f"{path}/fork", json=branch)).json()["message"]
        fork = (await api.post(f"{path}/fork", json=branch | {"repeat_effects": True})).json()
        assert (fork["id"], fork["forked_from"], fork["status"]) == (f"{sid}-b", f"{sid}/1", "idle")


async def test_a_decision_on_a_deleted_sessions_ask_does_not_land_on_the_next_of_that_id(api, client, sid):
    stores.waiting(client.store, sid, hours_ago=1)
    [seen] = (await api.get("/approvals")).json()
    remove(client.store, sid)
    stores.waiting(client.store, sid)
    [now] = (await api.get("/approvals")).json()
    path = f"/sessions/{sid}/asks/{seen['id']}"
    for route, body in [("approve", {}), ("reject", {}), ("answer", {"value": 1})]:
        refused = await api.post(f"{path}/{route}", json=body | {"asked_at": seen["asked_at"]})
        assert failure(refused) == (409, "refused") and "another ask" in refused.json()["message"]
    assert (await api.post(f"{path}/approve", json={"asked_at": now["asked_at"]})).status_code == 202


async def test_a_message_brings_its_history_and_another_interrupts_it(api, model, sid):
    answer, go_on = held("One ", "moment")
    model.script, path = [answer, "Stopped"], f"/sessions/{sid}/messages"
    first = {"text": "Hi", "program": "clerk", "history": [{"role": "user", "content": "Earlier"}]}
    assert failure(await api.post(path, json=first | {"history": [{"role": "judge"}]})) == (422, "invalid")
    async with serving(clerk):
        assert (await api.post(f"{path}?wait=0", json=first)).status_code == 202
        await until(lambda: model.requests)
        assert (await api.post(path, json={"text": "Stop", "if_busy": "interrupt"})).json()["reply"] == "Stopped"
        go_on.set()
    assert model.requests[0].messages[0]["content"].startswith("Earlier")


async def test_a_graph_is_started_answered_notified_and_edited_and_a_workers_refusal_comes_back(api, sid):
    async def post(route, **body):
        return await api.post(f"/sessions/{sid}/{route}", json=body)

    async with serving(orders):
        wrong = await post("start?wait=0", program="orders", input={"count": "many"})
        assert failure(wrong) == (409, "refused") and "count" in wrong.json()["message"]
        assert (await post("start", program="orders", pause_before=["choose"])).json()["status"] == "waiting"
        assert (await post("resume")).json()["asks"][0]["question"] == "Which colour?"
        assert failure(await post("asks/a2/answer", value=[1])) == (409, "refused")
        assert (await post("asks/a2/answer", value="red")).json()["waits"][0]["event"] == "settled"
        receipt = {"$large": [[["x"], "0" * 64, 1]], "exact": 1}  # inside a value, these are only data
        for _ in range(2):
            done = (await post("notify", event="settled", value=receipt, message_id="n1")).json()
            assert (done["status"], done["events"], done["state"]["receipt"]) == ("done", [], receipt)
        assert (await post("edit", set={"count": 3})).json()["state"]["count"] == 3
        await post("start", pause_before=[])
        assert (await api.post(f"/sessions/{sid}/cancel")).json()["status"] == "cancelled"


async def test_a_message_waits_for_a_worker_and_its_stream_goes_on_from_the_last_event(api, model, sid):
    answer, go_on = held("One ", "moment")
    model.script, path = [answer], f"/sessions/{sid}"
    kept = await api.post(f"{path}/messages?wait=300", json={"text": "Hi", "program": "clerk"})
    assert (kept.status_code, kept.headers["Threadline-Pending"]) == (202, "worker")
    async with api.stream("GET", f"{path}/events") as response, serving(clerk):
        assert response.headers["Content-Type"].startswith("text/event-stream")
        first = await anext(event async for event in events(response) if event["type"] == "text")
        resumed = {"headers": {"Last-Event-ID": first["cursor"]}, "params": {"follow": False, "cursor": "1.0.0.0"}}
        async with api.stream("GET", f"{path}/events", **resumed) as again:
            go_on.set()
            rest = [event async for event in events(again)]
    assert [first["text"], "".join(event["text"] for event in rest)] == ["One ", "moment"]
    assert (rest[-1]["type"], rest[-1]["status"]) == ("rest", "idle")


async def test_a_stream_is_kept_alive_and_ends_with_its_client_or_its_server(client, monkeypatch, caplog):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.01)
    stores.waiting(client.store, "ticket")
    async with caller("") as http:
        async with api_of(client) as api:
            async with api.stream("GET", "/sessions/ticket/events") as response:
                lines = response.aiter_lines()  # held, since a dropped iterator hangs up
                await anext(line async for line in lines if line.startswith(":"))
                await until(lambda: client.watcher._watches)
            await until(lambda: not client.watcher._watches)
            staying = await http.send(api.build_request("GET", "/sessions/ticket/events"), stream=True)
            await until(lambda: client.watcher._watches)
        assert [event async for event in events(staying)][-1]["type"] == "rest"  # a cut connection would raise
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.parametrize("own_state", [{}, {"stopping": False}])
async def test_an_applications_own_route_can_give_a_stream(own_state):
    app, closed = FastAPI(), asyncio.Event()
    for name, value in own_state.items():
        setattr(app.state, name, value)

    async def endless():
        try:
            while True:
                yield ServerSentEvent("more")
        finally:
            closed.set()

    @app.get("/")
    async def route(request: Request):
        return sse.event_response(request, endless())

    async with hosting(app) as url, caller(url) as http:
        async with http.stream("GET", "/") as response:
            assert await anext(response.aiter_lines()) == "data: more"
        await until(closed.is_set)


async def test_a_stream_that_fails_ends_with_the_problem(api, client):
    stores.waiting(client.store, "ticket")
    client.store.db.write([CHECKPOINTS.where(seq=2).delete()])
    text = (await api.get("/sessions/ticket/events")).text
    assert text.startswith("event: problem\n") and "threadline rebuild ticket" in text


@pytest.mark.parametrize("steps_of_the_next", [None, 0, 20])
async def test_a_stream_ends_when_its_session_is_deleted_and_shows_nothing_of_the_next(api, client, steps_of_the_next):
    stores.waiting(client.store, "ticket")
    async with api.stream("GET", "/sessions/ticket/events", headers={"Last-Event-ID": ""}) as response:
        await until(lambda: client.watcher._watches)
        remove(client.store, "ticket")
        if steps_of_the_next is None:
            client.worker_timeout = 0
        else:
            stores.long_chat(client.store, "ticket", steps_of_the_next).send("Somebody else")
        *_, rest, problem = (await response.aread()).decode().strip().split("\n\n")
    assert '"status":"waiting"' in rest
    assert problem.startswith("id: \nevent: problem\n") and '"not_found"' in problem


async def test_an_open_stream_does_not_hold_up_a_users_uvicorn(client):
    stores.waiting(client.store, "ticket")
    port = str(free_port())
    command = [sys.executable, "-m", "uvicorn", "--factory", "threadline.web:create_app", "--port", port]
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    try:
        await process.stderr.readuntil(b"Uvicorn running")
        async with (
            caller(f"http://127.0.0.1:{port}") as http,
            http.stream("GET", "/api/v1/sessions/ticket/events") as r,
        ):
            process.send_signal(signal.SIGINT)
            await r.aread()
            assert b"ERROR" not in (await process.communicate())[1]
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
