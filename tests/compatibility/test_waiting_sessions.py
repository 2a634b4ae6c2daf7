"""Sessions that a release left waiting go on from its saved store, on each kind of database."""

import asyncio
from decimal import Decimal

import pytest

from tests.compatibility import conversations, processes, programs, saved
from tests.compatibility.saved import since_format_2
from tests.conftest import OTHER_STORES
from threadline.errors import Refused


async def an_approval(client):
    assert (await client.session("waiting").approve()).reply == "Done."
    assert programs.paid == [120]


async def one_of_two_approvers(client):
    session = client.session("one-of-two")
    with pytest.raises(Refused, match="dana"):
        await session.approve(by="dana", roles=["finance"])
    view = await session.approve(by="lee", roles=["cfo"])
    assert (view.status, view.state["status"]) == ("done", "approved by dana and lee")


async def an_event_inside_a_map(client):
    view = await client.session("map-waiting").notify("settled:r2", False)
    assert view.status == "done" and view.state["summed"]["total"] == 151
    assert [(invoice["ref"], invoice["ok"]) for invoice in view.state["settled"]] == [("r1", True), ("r2", False)]
    assert list(map(Decimal, view.state["taxes"])) == [20, Decimal("10.2")]


async def a_sleep_with_an_undo_behind_it(client):
    view = await client.session("asleep").cancel()
    assert (view.status, view.state["status"]) == ("cancelled", "released")


async def tagged_values_and_deltas(client):
    view = await client.session("typed").approve()
    assert view.state["seen"] == "9600 datetime.date(2026, 3, 4) Decimal('1.10')"


async def a_kept_write(client):
    assert (await client.session("write-kept").approve()).state == {"ok": True, "notes": ["A note"]}


async def a_question_after_a_handoff(client):
    view = await client.session("chat").send("Order 4111")
    assert (view.agent, view.reply) == ("billing", "Result: Order [card]")


async def a_lost_step(client):
    assert (await client.session("lost").answer(value="It arrived.")).reply == "Result: It arrived."


WAITS = [
    an_approval,
    one_of_two_approvers,
    an_event_inside_a_map,
    a_sleep_with_an_undo_behind_it,
    tagged_values_and_deltas,
    a_kept_write,
    a_question_after_a_handoff,
    a_lost_step,
]


def script(request):
    return (conversations if request.model == conversations.MODEL else programs).script(request)


async def assert_all_go_on(model, monkeypatch):
    saved.use_model(model, script, monkeypatch)
    programs.paid.clear()
    processes.effects.clear()
    served = [*programs.PROGRAMS, *processes.PROGRAMS, *conversations.PROGRAMS]
    async with saved.on_a_new_server(served, monkeypatch) as client, asyncio.TaskGroup() as group:
        for go_on in WAITS:
            group.create_task(go_on(client))
    assert processes.effects == ["release r4"]  # nothing that had run runs again


@since_format_2
async def test_waiting_sessions_go_on_from_an_encrypted_store(release, model, tmp_path, monkeypatch):
    saved.restore(release, "encrypted.db", tmp_path, monkeypatch)
    await assert_all_go_on(model, monkeypatch)


@since_format_2
@pytest.mark.parametrize("store_url", ["postgresql", *OTHER_STORES], indirect=True)
async def test_a_databases_own_dump_reads_the_same_and_goes_on(release, store_url, model, monkeypatch):
    saved.restore_native(release, store_url.partition(":")[0], store_url, monkeypatch)
    await saved.assert_same_readings(release)
    await assert_all_go_on(model, monkeypatch)
