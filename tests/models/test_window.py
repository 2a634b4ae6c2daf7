"""Conversations that outgrow the model, on a real server."""

import json
from itertools import pairwise

import pytest

from tests.support import entries, results
from threadline import Window, tool
from threadline.testing import HttpError, call

TOO_LONG = HttpError(400, "This model's maximum context length is exceeded.", "context_length_exceeded")


@tool
def read(page: int, size: int = 400) -> str:
    return f"page {page} ".ljust(size, "x")


def reader(pages, most=None, summary="They read some pages."):
    """Reads two pages a call. Like any scripted model, it refuses a call that is split from its result."""
    left = iter(range(pages))

    def script(request):
        if most and len(json.dumps(request.messages)) > most:
            return TOO_LONG
        if not request.tools:
            return summary
        page = next(left, None)
        return "The end" if page is None else [call("read", page=page), call("read", page=-page)]

    return script


def prefix_breaks(requests):
    return sum(after.messages[: len(before.messages)] != before.messages for before, after in pairwise(requests))


async def assert_prompts_are_what_was_sent(session, requests):
    shown = [[message.content for message in prompt.messages] for prompt in await session.prompts()]
    assert shown == [[message["content"] or "" for message in request.messages] for request in requests]


async def test_trimming_keeps_calls_whole_the_prefix_stable_and_the_journal_complete(agent, running, model):
    model.script = reader(14)
    async with running(agent(tools=[read], window=Window(tokens=2000))) as session:
        view = await session.send("Read the book")
    assert (view.reply, len(view.state["messages"])) == ("The end", 2 + 14 * 3)
    assert max(len(json.dumps(request.body, separators=(",", ":"))) for request in model.requests) < 4 * 2200
    assert {request.messages[0]["content"] for request in model.requests} == {"Read the book"}
    assert 1 <= prefix_breaks(model.requests) == len(await entries(session, "trimmed")) <= 4
    await assert_prompts_are_what_was_sent(session, model.requests)


async def test_the_providers_own_error_trims_too(agent, running, model):
    model.script = reader(6, most=4000)
    async with running(agent(model="unknown-window", tools=[read], retry=1)) as session:
        assert (await session.send("Read the book")).reply == "The end"
    assert await entries(session, "trimmed")
    await assert_prompts_are_what_was_sent(session, model.requests)


async def test_a_summary_stands_in_for_what_was_cut(agent, running, model):
    model.script = reader(10)
    async with running(agent(tools=[read], window=Window(tokens=1500, summarise=True))) as session:
        assert (await session.send("Read the book")).reply == "The end"
    first, second, *_ = (request.messages[0]["content"] for request in model.requests if not request.tools)
    assert "page 0" in first
    assert "They read some pages." in second
    assert "They read some pages." in model.requests[-1].messages[0]["content"]
    await assert_prompts_are_what_was_sent(session, model.requests)


@pytest.mark.parametrize("api", ["chat"])
@pytest.mark.parametrize("summary", [HttpError(400), "word " * 5000], ids=["failed", "endless"])
async def test_a_bad_summary_does_not_crowd_out_the_conversation(agent, running, model, summary):
    model.script = reader(6, summary=summary)
    async with running(agent(tools=[read], window=Window(tokens=1500, summarise=True))) as session:
        assert (await session.send("Read the book")).reply == "The end"
    assert len(json.dumps(model.requests[-1].messages)) < 4 * 1500
    assert len(results(model.requests[-1])[-1]) == 400


@pytest.mark.parametrize("api", ["chat"])
async def test_a_huge_result_is_clipped_and_its_neighbours_are_not(agent, running, model):
    small = [call("read", page=page, size=20) for page in range(8)]
    model.script = [[call("read", page=9, size=50_000), *small], call("read", page=1, size=3500), "The end"]
    async with running(agent(tools=[read], window=Window(tokens=2000))) as session:
        view = await session.send("Read")
    huge, *others = results(model.requests[1])
    assert 2000 < len(huge) < 8000
    assert huge.endswith("characters left out]")
    assert [len(text) for text in others] == [20] * 8
    assert len(results(model.requests[2])[-1]) == 3500
    assert len(view.state["messages"][2]["content"]) == 50_000


@pytest.mark.parametrize("api", ["responses"])
async def test_trimming_that_cures_nothing_is_undone(agent, running, model):
    async with running(agent()) as session:
        model.script = ["Noted"]
        await session.send("My name is Ada. " * 50)
        model.script = lambda request: TOO_LONG
        view = await session.send("Who am I? " * 50)
        assert (view.status, "context length" in view.error) == ("failed", True)
        model.script = ["Ada"]
        await session.resume()
    assert [len(message["content"]) for message in model.requests[-1].messages] == [800, 5, 500]
