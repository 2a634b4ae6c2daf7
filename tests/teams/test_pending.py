"""What was sent and not yet taken, and what was refused, are facts that every reader has."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support import cli, notes, serving, until
from tests.teams.programs import counting, desk, payment
from threadline import Client
from threadline.edges.store.layout import SENT
from threadline.edges.store.sent import MAX_REFUSED, SentSignals
from threadline.edges.temporal import lost_signals
from threadline.errors import NotFound, Refused, ServerUnavailable
from threadline.testing import call, local


async def waiting(client, sid, **input):
    """A session with an open ask, and no worker."""
    async with serving(payment):
        await client.session(sid, payment).start(input)
    return client.session(sid)


@pytest.mark.all_stores
async def test_a_decision_that_waits_for_a_worker_shows_and_keeps_out_a_second(client, model, sid):
    model.script = [call("refund", amount=200), "Done.", "Noted."]
    async with serving(desk):
        await client.session(sid, desk).send("Refund me")

    ends = await asyncio.gather(
        *(client.session(sid).approve(by=f"p{n}", arguments={"amount": n}, wait=False) for n in range(1, 6)),
        return_exceptions=True,
    )
    (first,) = [n for n, end in enumerate(ends, 1) if not isinstance(end, Refused)]
    with pytest.raises(Refused, match=rf'approval of ask a1 by p{first} with .*"amount":{first}.*not sent'):
        await client.session(sid).reject(wait=False)
    await client.session(sid).send("Do not refund", by="customer", wait=False)

    with closing(Client(address="127.0.0.1:1")) as reader:  # which never connects
        view = await reader.session(sid).view()
        assert [(sent.signal, sent.by, sent.values) for sent in view.pending] == [
            ("approve", f"p{first}", {"arguments": {"amount": first}}),
            ("message", "customer", {"text": "Do not refund"}),
        ]
        assert [ask.pending for ask in await reader.approvals()] == [view.pending[:1]]
    async with serving(desk):
        await until(lambda: len(model.requests) == 3)
        view = await client.session(sid).wait()
    assert (view.pending, view.refused, [ran["amount"] for ran in notes()]) == ([], [], [first])
    assert client.store.db.count(SENT.where()) == 0


async def test_each_of_several_approvers_is_let_through_until_there_are_enough(client, sid):
    await waiting(client, sid, four_eyes=True)

    def approve(by, roles=("finance",)):
        return client.session(sid).approve(by=by, roles=roles, wait=False)

    await approve("intern", roles=())
    await approve("dana")
    with pytest.raises(Refused, match="by dana"):
        await approve(" Dana")
    await approve("lee")
    for late in (approve("kim"), client.session(sid).reject(wait=False)):
        with pytest.raises(Refused, match="by lee"):
            await late
    shown = (await cli("show", sid)).stdout
    assert "pending approval of ask a1 by dana" in shown and "threadline approve" not in shown
    async with serving(payment):
        view = await client.session(sid).wait()
    assert view.status == "done" and view.pending == []
    assert [(sent.by, "role finance" in sent.refusal) for sent in view.refused] == [("intern", True)]


@pytest.mark.parametrize("first_release", [False, True])
async def test_a_refusal_stays_on_the_session_with_its_cause(first_release, client, sid, monkeypatch):
    session = await waiting(client, sid)
    await session.edit({"amount": "lots"}, by="dana", wait=False)
    await client.session(sid).fork(f"{sid}-bad", set={"amount": "more"}, wait=False)
    await client.session(sid).fork(f"{sid}-good", wait=False)
    await client.session(sid).edit({"amount": 5}, wait=False)
    await client.session(f"{sid}-new", payment).start({"amount": "some"}, wait=False)
    assert [sent.signal for sent in (await session.view()).pending] == ["edit", "fork", "fork", "edit"]

    async def judged():
        return not (await session.view()).pending and client.store.head(f"{sid}-new") is None

    with monkeypatch.context() as patch:
        for name in ("take", "refuse") if first_release else ():  # whose workers know nothing of these rows
            patch.setattr(SentSignals, name, lambda *_: [])
        async with serving(payment):
            await until(judged)
    for _ in range(2):
        edit, fork = (await session.view()).refused
        assert (edit.by, edit.values, fork.fork) == ("dana", {"set": {"amount": "lots"}}, f"{sid}-bad")
        assert "amount" in edit.refusal and "amount" in fork.refusal
        monkeypatch.setattr(lost_signals, "ON_ITS_WAY", 0)
        await lost_signals.settle(client.store, client.states, sid, client.gateway.given_to)
    assert client.store.sent.overdue(0) == ([f"{sid}-new"] if first_release else [])
    with pytest.raises(NotFound, match=r"since its start by .* was refused\. .*amount"):
        await client.session(f"{sid}-new").view()


async def test_a_decision_that_was_lost_says_so_and_keeps_nobody_out(client, sid, monkeypatch):
    session, deliver = await waiting(client, sid), client.gateway.signal
    await session.approve(by="dana", wait=False)
    await client.temporal.get_workflow_handle(sid).terminate()

    async def cut_off(*signal, arrives=False):
        if arrives:
            await deliver(*signal)
        raise ServerUnavailable("No Temporal server answers.")

    for by, send in (("lee", cut_off), ("kim", lambda *signal: cut_off(*signal, arrives=True))):
        monkeypatch.setattr(client.gateway, "signal", send)
        with pytest.raises(ServerUnavailable, match=f"by {by} may not have arrived"):
            await client.session(sid).reject(by=by, wait=False)
        assert [(sent.by, sent.confirmed) for sent in (await session.view()).pending] == [(by, False)]
    with pytest.raises(Refused, match="by kim"):
        await client.session(sid).approve(wait=False)
    view = await session.view()
    assert [(sent.by, sent.confirmed) for sent in view.pending] == [("kim", True)]
    dana, lee = view.refused
    assert "workflow was ended" in dana.refusal and "did not reach" in lee.refusal


async def test_a_worker_finds_a_signal_whose_sender_died_before_sending_it(client, sid, monkeypatch):
    session = await waiting(client, sid)
    monkeypatch.setattr(client.gateway, "signal", lambda *_: asyncio.sleep(0))
    await session.approve(wait=False)
    monkeypatch.setattr(lost_signals, "ON_ITS_WAY", 0)
    monkeypatch.setattr(lost_signals, "_LOOK_EVERY", 0.02)

    async def refused():
        return (await session.view()).refused

    async with serving(payment):
        assert "did not reach" in (await until(refused))[0].refusal


async def test_a_decision_that_looks_wrong_keeps_nobody_out(model, monkeypatch):
    model.script = [call("refund", amount=200)]
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    async with local(desk, counting, payment) as client:
        await client.session("tool", desk).send("Refund me")
        await client.session("int", counting).start()
        await client.session("two", payment).start({"four_eyes": True})
        monkeypatch.setattr(client.gateway, "signal", lambda *_: asyncio.sleep(0))  # as with no worker
        tool, number, two = map(client.session, ("tool", "int", "two"))

        await tool.answer(value=False, wait=False)
        for arguments in ({"amout": 60}, {"amount": "6o"}, {"amount": "60"}):
            await tool.approve(arguments=arguments, wait=False)
        await number.approve(wait=False)
        for value in ("many", None, 5):
            await number.answer(value=value, wait=False)
        for session in (tool, number):
            assert [sent.looks_wrong for sent in (await session.view()).pending] == [True, True, True, False]
            with pytest.raises(Refused, match="has a decision already"):
                await session.reject(wait=False)
        await two.approve(by="dana", roles=["finance"], arguments={"amount": 1}, wait=False)
        view = await two.approve(by="lee", roles=["finance"], wait=False)
        assert [sent.looks_wrong for sent in view.pending] == [True, False]


async def test_a_view_takes_no_more_queries_for_more_pending_signals(monkeypatch):
    async with local(payment) as client:
        session, counts, query = client.session("s", payment), [], client.store.db.query
        await session.start()
        monkeypatch.setattr(client.gateway, "signal", lambda *_: asyncio.sleep(0))
        for _ in range(3):
            await session.notify("e", wait=False)
            with monkeypatch.context() as patch, client.states.hold("s") as state:
                asked = []
                patch.setattr(client.store.db, "query", lambda *sql, asked=asked: asked.append(sql) or query(*sql))
                counts.append((len(client.store.sent.of("s", state).pending), len(asked)))
        assert counts == [(1, 2), (2, 2), (3, 2)]


async def test_a_decision_that_is_cancelled_before_it_is_sent_is_not_pending(monkeypatch):
    began, cancelled, ended, add = threading.Event(), threading.Event(), threading.Event(), SentSignals.add_decision

    def slowly(*given):
        began.set()
        cancelled.wait(60)
        add(*given)
        ended.set()

    async with local(payment) as client:
        await client.session("s", payment).start()
        monkeypatch.setattr(SentSignals, "add_decision", slowly)
        approving = asyncio.create_task(client.session("s").approve())
        await until(began.is_set)
        approving.cancel()
        cancelled.set()
        with pytest.raises(asyncio.CancelledError):
            await approving
        await until(ended.is_set)
        assert (await client.session("s").view()).pending == []


async def test_an_event_that_fits_no_wait_is_refused_whenever_that_turns_out():
    async with local(counting) as client:
        session = client.session("s", counting)
        await session.start(message_id="once")
        await session.notify("counted", "early", message_id="m1", by="bank")
        await session.answer(value=1)
        with pytest.raises(Refused):
            await session.notify("counted", "late")
        refused = (await session.view()).refused
        assert [(sent.values["value"], "integer" in sent.refusal) for sent in refused] == [
            ("early", True),
            ("late", True),
        ]
        assert (await session.start(message_id="once", wait=False)).refused == refused
        assert (await (await session.fork("f")).view()).refused == []
        assert (await session.notify("counted", 7, message_id="m1")).refused == refused


async def test_a_refused_first_signal_is_its_own_tenants_and_can_be_erased(client, sid):
    acme, never = {"tenant": "acme"}, f"{sid}-never"
    for id, amount in ((never, "x"), (sid, "x"), (sid, 1)):
        await client.session(id, payment, labels=acme).start({"amount": amount}, by="dana", wait=False)
    async with serving(payment):
        await until(lambda: not client.store.sent.open_in({never, sid}))
    assert [sent.values["input"] for sent in (await client.session(sid).view()).refused] == [{"amount": "x"}]
    for labels, told in ((acme, True), (None, True), ({"tenant": "globex"}, False)):
        with pytest.raises(NotFound) as raised:
            await client.session(never, labels=labels).view()
        assert ("dana" in str(raised.value)) == told
    await client.delete(never)
    assert not client.store.sent.has_any(never)


@pytest.mark.store("sqlite")
async def test_a_restored_store_calls_nothing_lost_that_a_worker_took(client, sid, store_url, monkeypatch):
    session = await waiting(client, sid)
    await session.edit({"amount": "lots"}, wait=False)
    await client.session(sid).approve(wait=False)
    with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as db, closing(sqlite3.connect("")) as backup:
        db.backup(backup)
        async with serving(payment):
            await client.temporal.get_workflow_handle(sid).result()
        backup.backup(db)
    monkeypatch.setattr(lost_signals, "ON_ITS_WAY", 0)

    async def settled():
        await lost_signals.settle(client.store, client.states, sid, client.gateway.given_to)
        return await client.session(sid).view()

    assert [sent.signal for sent in (await settled()).pending] == ["edit", "approve"]
    await client.rebuild(sid)
    view = await settled()
    assert (view.status, view.pending, [sent.signal for sent in view.refused]) == ("done", [], ["edit"])
    assert "A worker refused it" in view.refused[0].refusal


async def test_only_the_latest_refusals_are_kept_and_long_values_are_cut():
    async with local(payment) as client:
        await client.session("s", payment).start(message_id="once")
        for number in range(MAX_REFUSED + 2):
            with pytest.raises(Refused):
                await client.session("s").edit({"amount": f"n{number}" + "x" * 20_000})
        view = await client.session("s", payment).start(message_id="once")
        assert view.pending == [] and client.store.db.count(SENT.where()) == MAX_REFUSED
        assert [sent.values["set"].partition("x")[0] for sent in view.refused[::19]] == [
            '{"amount":"n2',
            '{"amount":"n21',
        ]
        assert view.refused[0].cut == ["set"] and len(view.refused[0].values["set"]) == 16_000
