"""A hosted session that a release left paused goes on from its saved store."""

import pytest

from tests.compatibility import hosted, saved
from tests.support import results


@saved.since_format_2
@pytest.mark.parametrize("name", hosted.NAMES)
async def test_a_saved_pause_goes_on_with_a_server_that_never_knew_it(release, name, model, tmp_path, monkeypatch):
    saved.restore(release, "store.db", tmp_path, monkeypatch)
    saved.use_model(model, hosted.script, monkeypatch)
    hosted.effects.clear()
    async with saved.on_a_new_server(hosted.programs(), monkeypatch) as client:
        view = await client.session(name).approve()
    assert (view.status, view.reply) == ("idle", "Paid.") and hosted.effects == ["pay 40"]

    (request,) = model.requests
    assert [message["content"] for message in request.messages[:3]] == ["Hello", "Hello.", "Pay"]
    balance, payment = results(request)
    assert "900" in balance and "Sent 40." in payment


@saved.since_format_2
async def test_a_saved_interrupt_takes_its_answer(release, tmp_path, monkeypatch):
    saved.restore(release, "store.db", tmp_path, monkeypatch)
    async with saved.on_a_new_server([hosted.form], monkeypatch) as client:
        view = await client.session("langgraph-form").answer(value="Lovelace")
    assert (view.status, view.output) == ("done", {"name": "Ada Lovelace"})
