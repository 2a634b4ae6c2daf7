"""Tools that return files, on a real server."""

import asyncio
import base64
import html
import json
import random
import re
from datetime import timedelta

import httpx2
from pydantic import BaseModel

from tests.support import entries, gate, open_gate, until
from threadline import Agent, Context, File, Graph, tool
from threadline.cli import render
from threadline.diagnosis.compare import compare
from threadline.diagnosis.replay import replay
from threadline.journal.checkpoint import encode_checkpoint
from threadline.logic.programs.files import abridged
from threadline.testing import HttpError, call, worker
from threadline.web import serving

PDF = File(b"%PDF-" + random.Random(0).randbytes(300_000), "application/pdf", "<b>invoice.pdf")
PNG = File(b"\x89PNG chart", "image/png")
BASE64 = base64.b64encode(PDF.data).decode()[:40]


@tool(idempotent=True)
def invoice() -> list:
    """Fetch the invoice."""
    return ["March", PDF, PNG]


def reads(request):
    return call("invoice") if len(request.messages) == 1 else "Read."


async def test_a_file_is_stored_once_forked_replayed_and_shown_in_words(env, model, sid, capsys, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    model.script, agent = reads, Agent("reader", model="scripted", tools=[invoice])
    async with worker(agent) as client:
        session = client.session(sid, agent)
        await session.send("Read it")
        view = await session.send("And again")
        assert model.requests[-1].files == [PDF, PNG]
        stored = [encode_checkpoint(checkpoint) for checkpoint in await session.checkpoints()]
        assert sum(len(data) for encoded in stored for data in encoded.large.values()) < 1.4 * len(PDF.data)
        history = await client.temporal.get_workflow_handle(sid).fetch_history()
        assert sum(event.ByteSize() for event in history.events) < 50_000

        model.requests.clear()
        await replay(client, [sid], [agent])
        assert model.requests[-1].files == [PDF, PNG]

        # As the page's form and `threadline state` give it.
        fork = await session.fork(f"{sid}-1", view.checkpoint, {"messages": abridged(view.state["messages"])})
        model.requests.clear()
        await fork.send("Once more")
        assert model.requests[-1].files == [PDF, PNG]

        render.state(await fork.state())
        render.history(await fork.history())
        render.prompt((await fork.prompts())[-1])
        spans = [span.attributes for span in await fork.trace()]
        for shown in (capsys.readouterr().out, repr(spans), repr(await compare(client, sid, fork.id))):
            assert "300,005 bytes" in shown and BASE64 not in shown

    async with serving("127.0.0.1", 0) as url, httpx2.AsyncClient(base_url=url, trust_env=False) as browser:
        for path in ("/session/edit", "/session/fork", "/session"):
            page = (await browser.get(path, params={"id": sid})).text
            assert "300,005 bytes" in page and BASE64 not in page and PDF.name not in page
        links = re.findall(r'href="([^"]+file=\d)"', page)
        pdf, png = [await browser.get(html.unescape(link)) for link in links]
    assert (pdf.content, png.content, png.headers["content-type"]) == (PDF.data, PNG.data, "image/png")
    assert pdf.headers["content-disposition"].startswith("attachment")


async def test_a_document_that_is_too_long_is_left_out_and_no_message_is(env, model, sid):
    too_long = HttpError(400, "prompt is too long")
    model.script = lambda request: too_long if PDF in request.files else reads(request)
    async with worker(agent := Agent("reader", model="scripted", tools=[invoice], retry=1)) as client:
        session = client.session(sid, agent)
        for text in ("Read it", "Well?"):
            assert (await session.send(text)).reply == "Read."
    assert "doesn't fit the model's window" in json.dumps(model.requests[-1].body)
    assert [entry.start for entry in await entries(session, "trimmed")] == [0]
    assert model.requests[-1].files == [PNG]


async def test_images_that_make_a_request_too_large_are_left_out(env, model, sid):
    @tool
    def invoice() -> list[File]:
        """Scan the invoice."""
        return [File(PNG.data + bytes(200_000 + page), "image/png") for page in range(3)]

    model.script = lambda request: HttpError(413) if request.files else reads(request)
    async with worker(agent := Agent("reader", model="scripted", tools=[invoice], retry=1)) as client:
        assert (await client.session(sid, agent).send("Read it")).reply == "Read."
    assert len(model.requests) <= 4


async def test_a_read_whose_bytes_alone_have_changed_is_stale(env, model, sid):
    versions = iter([b"%PDF- 100", b"%PDF- 900"])

    @tool(idempotent=True, fresh_for=timedelta(microseconds=1))
    def bill() -> File:
        """Fetch the bill."""
        return File(next(versions), "application/pdf")

    @tool(approval=True)
    def pay() -> None:
        """Pay."""

    model.script = [call("bill"), call("pay")]
    async with worker(agent := Agent("payer", model="scripted", tools=[bill, pay])) as client:
        session = client.session(sid, agent)
        await session.send("Pay it")
        [ask] = (await session.approve()).asks
    assert ask.cause == "stale_read" and "9 bytes" in ask.differences[0].after


async def test_a_file_that_comes_late_reaches_the_model(env, model, sid):
    @tool(idempotent=False, timeout=0.05)
    def invoice() -> File:
        """Fetch the invoice."""
        asyncio.run(gate("late"))
        return PDF

    model.script = reads
    async with worker(agent := Agent("reader", model="scripted", tools=[invoice])) as client:
        session = client.session(sid, agent)
        assert (await session.send("Read it")).asks[0].kind == "unknown_outcome"
        open_gate("late")
        await until(lambda: len(model.requests) == 2)
    assert model.requests[-1].files == [PDF]


class Papers(BaseModel):
    cover: File | None = None
    pages: list[File] = []
    same: bool = False


async def test_where_no_model_reads_it_a_file_is_a_value_like_any_other(env, sid):
    graph = Graph("papers", Papers)

    @graph.step()
    async def load(state: Papers, ctx: Context):
        return {"cover": await ctx.once("fetch", lambda: PDF)}

    def copy(item: File) -> File:
        return File(item.data, item.media_type, "copy")

    pages = graph.map(copy, over=lambda state: [state.cover, PNG], into="pages", after=load)

    @graph.step(after=pages)
    def check(state: Papers):
        return {"same": (state.cover, state.pages) == (PDF, [copy(PDF), copy(PNG)])}

    async with worker(graph) as client:
        view = await client.session(sid, graph).start({})
    assert view.state["same"], view.error


class Scans(BaseModel):
    read: list[str] = []


async def test_a_mapped_agent_is_given_its_item_as_a_file(env, model, sid):
    model.script = lambda request: request.files[0].media_type
    graph = Graph("scans", Scans)
    graph.map(Agent("reader", model="scripted"), over=lambda state: [PDF, {"page": PNG}], into="read")
    async with worker(graph) as client:
        view = await client.session(sid, graph).start({})
    assert view.state["read"] == ["application/pdf", "image/png"], view.error
