"""Labels: given once, kept through all that a session goes through, and found again."""

import asyncio
import json
from contextlib import closing
from enum import StrEnum

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.storage.helpers import rows
from tests.support import cli, cli_json, entries, serving, until
from tests.teams.programs import payment
from threadline import Client
from threadline.diagnosis.replay import replay
from threadline.edges.store import labels as index, removal
from threadline.edges.store.cipher import SETTING, new_key
from threadline.edges.store.tables import rekey
from threadline.errors import NotFound, Refused
from threadline.logic import labels
from threadline.testing import local

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}
ADA = {"customer": "Ada@example.com", **ACME}


class Tenant(StrEnum):
    ACME = "acme"


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (["tenant=acme"], "a mapping"),
        ({"tenant": 7}, "must be text, not int"),
        ({"tenant": None}, "must be text"),
        ({"tenant": ""}, "1 to 200"),
        ({"tenant": "acme "}, "no space"),
        ({"tenant": "a\nb"}, "printable"),
        ({"tenant": "x" * 201}, "1 to 200"),
        ({"": "x"}, "key"),
        ({"a=b": "x"}, "key"),
        ({"tenant\n": "x"}, "key"),
        ({f"k{n}": "x" for n in range(17)}, "at most 16"),
    ],
)
def test_a_wrong_label_is_refused(given, problem):
    with pytest.raises(Refused, match=problem):
        labels.checked(given)


def test_labels_as_typed():
    assert labels.parsed(["url=a=b", "tenant=acme", "tenant=acme"]) == {"tenant": "acme", "url": "a=b"}
    assert [type(value) for value in labels.checked({"tenant": Tenant.ACME}).values()] == [str]
    for pairs, problem in ([["acme"], "KEY=VALUE"], [["a=1", "a=2"], "two values"]):
        with pytest.raises(Refused, match=problem):
            labels.parsed(pairs)


async def test_a_call_with_other_labels_is_refused_whatever_it_is():
    async with local(payment) as client:
        view = await client.session("s", payment, labels=ADA).start()
        assert view.labels == ADA
        for wrong in (GLOBEX, {"region": "eu"}):
            other = client.session("s", payment, labels=wrong)
            calls = [other.view, other.state, other.history, other.trace, other.wait, other.start, other.approve]
            calls += [other.cancel, other.resume, lambda o=other: o.edit({"amount": 1}), lambda o=other: o.fork("f")]
            calls += [lambda o=other: o.notify("e"), lambda o=other: anext(o.stream(follow=True))]
            for call in calls:
                with pytest.raises(Refused, match="does not have the label") as refusal:
                    await call()
                assert "acme" not in str(refusal.value)
        assert (await client.session("s").view()).checkpoint == view.checkpoint

        fork = await client.session("s").fork("f")
        assert (await fork.view()).labels == ADA
        assert (await client.session("s", labels=ACME).approve()).status == "done"
        assert "customer=Ada@example.com, tenant=acme" in (await fork.history())[0].events[0]
        assert (await replay(client, ["s"], [payment]))[0].outcome == "same"


async def test_a_confined_client_has_only_its_own_sessions():
    async with local(payment) as client:
        await client.session("theirs", payment, labels=GLOBEX).start()
        await client.session("nobodys", payment).start()
        acme = client.acting_for(ACME, verified=True)
        assert (await acme.session("ours", payment).start()).labels == ACME
        for id in ("theirs", "nobodys", "missing"):
            session = acme.session(id)
            for call in (session.view, session.state, session.checkpoints, session.approve, session.cancel):
                with pytest.raises(NotFound) as missing:
                    await call()
                assert str(missing.value) == f'There is no session "{id}".'
            with pytest.raises(NotFound):
                await acme.sessions(after=id)
        with pytest.raises(NotFound):
            await acme.session("theirs", payment).start()
        with pytest.raises(Refused, match="confined"):
            acme.session("new", payment, labels=GLOBEX)
        assert (
            [view.id for view in await acme.sessions()] == [ask.session for ask in await acme.approvals()] == ["ours"]
        )
        assert await acme.sessions(labels=GLOBEX) == await acme.sessions(search="theirs") == []
        assert (acme.store.catalog.count_by_status(), acme.store.catalog.count_open_asks()) == ({"waiting": 1}, 1)

        assert (await acme.session("ours").approve(by="dana")).state["verified"] == [True]
        assert (await client.session("theirs").approve(by="dana")).state["verified"] == [False]
        assert "by dana (verified)" in " ".join(line for c in await acme.session("ours").history() for line in c.events)
        assert (await replay(client, ["ours"], [payment]))[0].outcome == "same"


async def test_of_two_tenants_who_claim_one_id_at_once_one_gets_it():
    async with local(payment) as client:
        starts = [
            client.session("s", payment, labels=given).start({"amount": n}) for n, given in enumerate([ACME, GLOBEX])
        ]
        ends = await asyncio.gather(*starts, return_exceptions=True)
        (winner,) = [number for number, end in enumerate(ends) if not isinstance(end, Refused)]
        view = await client.session("s").view()
        assert (view.labels, view.state["amount"]) == ([ACME, GLOBEX][winner], winner)


@pytest.mark.all_stores
async def test_labels_are_found_with_encryption_on_after_a_new_key_and_a_rebuild(env, store_url, sid, monkeypatch):
    monkeypatch.setenv(SETTING, first := new_key())
    monkeypatch.setattr(index, "_FEW", 2)  # so that the tenant is a common label, and the customer a rare one
    ada, bob, eve = (f"{sid}-{n}" for n in range(3))

    async def check(client):
        assert [view.id for view in await client.sessions(labels=ACME)] == [bob, ada]
        assert [(ask.session, ask.labels) for ask in await client.approvals(labels=ADA)] == [(ada, ADA)]
        assert await client.approvals(labels=ADA | GLOBEX) == await client.sessions(labels={"tenant": "Acme"}) == []
        assert [view.id for view in client.store.catalog.within({}, value="ADA@example.com").page()] == [ada]

    async with serving(payment) as client:
        for id, given in ((ada, ADA), (bob, ACME), (eve, GLOBEX)):
            await client.session(id, payment, labels=given).start()
        await check(client)
        assert not [row for row in rows(client.store) if "acme" in str(row) or "example.com" in str(row)]
        removal.remove(client.store, ada)
        assert await client.sessions(labels=ADA) == []
        await client.rebuild(ada)
    monkeypatch.setenv(SETTING, f"{(second := new_key())},{first}")
    with closing(Client()) as client:
        rekey(client.store)
    monkeypatch.setenv(SETTING, second)
    with closing(Client()) as client:
        await check(client)


async def test_the_worker_holds_raw_signals_to_the_labels_that_the_id_was_claimed_with(env, client, sid):
    await client.session(sid, payment, labels=ACME).start(wait=False)
    assert [view.labels for view in await client.sessions(labels=ACME)] == [ACME]
    async with serving(payment):
        await client.session(sid).wait()
        handle = client.temporal.get_workflow_handle(sid)
        await handle.signal("approve", {"ask": "a1", "labels": GLOBEX})
        (ignored,) = await until(lambda: entries(client.session(sid), "ignored"))
        assert "does not have the label tenant=globex" in ignored.reason

        await cli_json("start", f"{sid}-2", "payment", "--label", "tenant=globex", "--label", "customer=bob")
        listed, asks = await asyncio.gather(
            cli("list", "--label", "tenant=acme"), cli("approvals", "--label", "customer=bob", "--json")
        )
        assert [row.split()[0] for row in listed.stdout.splitlines()[1:]] == [sid] and "tenant=acme" in listed.stdout
        assert [ask["session"] for ask in json.loads(asks.stdout)] == [f"{sid}-2"]


async def test_a_signal_names_its_callers_span_once_the_workers_are_known_to_read_that(env, client, sid):
    with TracerProvider().get_tracer("app").start_as_current_span("request") as span:
        early = client.session(f"{sid}-early", payment)
        await early.start(wait=False)
        async with serving(payment):
            await early.wait()
            await client.session(sid, payment).start()
    own = span.get_span_context()
    (started,) = await entries(client.session(sid), "turn_started")
    assert started.traceparent.startswith(f"00-{own.trace_id:032x}-{own.span_id:016x}-")
    assert [entry.traceparent for entry in await entries(early, "turn_started")] == [None]


@pytest.mark.sql_stores
async def test_what_the_first_release_deletes_leaves_nothing_to_the_next_session_of_that_id(client, sid):
    await client.session(sid, payment, labels=ACME).start(wait=False)
    with client.store.db.transaction() as transaction:
        transaction.execute("UPDATE sessions SET seq = 1")
        assert transaction.execute("DELETE FROM sessions") == 1  # it knows none of the newer tables
    assert (client.store.labels.of(sid), client.store.sent.has_any(sid)) == ({}, False)
