"""Sessions whose model misbehaves, fails or changes, on a real server and both APIs."""

import asyncio
import json

import pytest

from tests.support import entries, results, until
from threadline import Context, Model, tool
from threadline.testing import Answer, HttpError, ToolCall, call


@tool
def whoami(ctx: Context, label: str = "none") -> str:
    return f"{label} {ctx.idempotency_key}"


@tool(approval=True)
def refund(amount: int) -> str:
    return f"Refunded {amount}"


async def test_calls_with_empty_or_repeated_ids_each_get_a_result_and_a_key(agent, running, model):
    calls = [ToolCall("whoami", json.dumps({"label": str(n)}), id) for n, id in enumerate(["", "", "x", "x"])]
    model.script = [calls, ToolCall("whoami", '{"label":"4"}', "x"), "Done"]
    async with running(agent(tools=[whoami])) as session:
        assert (await session.send("Go")).reply == "Done"
    labels, keys = zip(*map(str.split, results(model.requests[-1])), strict=True)
    assert (labels, len(set(keys))) == (tuple("01234"), 5)


async def test_empty_arguments_run_and_broken_calls_get_an_error_result(agent, running, model):
    model.script = [[ToolCall("whoami", ""), ToolCall("whoami", '{"label": "cu'), call("who.else")], "Sorry"]
    async with running(agent(tools=[whoami])) as session:
        view = await session.send("Go")
    empty, cut, unknown = results(model.requests[1])
    assert empty.startswith("none ")
    assert cut.startswith("Error: the arguments are not")
    assert unknown.startswith('Error: there is no tool "who.else"')
    assert view.state["messages"][1]["tool_calls"][1]["arguments"] == '{"label": "cu'


THOUGHTFUL = Answer("Checking.", [call("refund", amount=5)], reasoning="deep", fields={"phase": "commentary"})


def sends_reasoning(request):
    sent = json.dumps(request.body)
    assert ('"deep"' in sent) == ('"commentary"' in sent)
    return '"deep"' in sent


async def test_reasoning_outlasts_a_pause_and_is_dropped_once_if_refused(agent, running, model):
    refusal = HttpError(400, "The reasoning could not be verified.")
    model.script = [THOUGHTFUL, refusal, "Done", refusal]
    async with running(agent(tools=[refund])) as session:
        await session.send("Refund me")
    async with running(agent(tools=[refund])) as session:
        assert (await session.approve()).reply == "Done"
        assert (await session.send("Thanks")).status == "failed"
    assert list(map(sends_reasoning, model.requests)) == [False, True, False, False]


@pytest.mark.parametrize("change", ["model", "api"])
async def test_a_pause_can_end_on_another_model_or_api(agent, running, model, api, change):
    after = {change: {"model": "gpt-5.5", "api": "chat" if api == "responses" else "responses"}[change]}
    model.script = [THOUGHTFUL, "Done"]
    async with running(agent(tools=[refund])) as session:
        await session.send("Refund me")
    async with running(agent(tools=[refund], **after)) as session:
        assert (await session.approve()).reply == "Done"
    last = model.requests[1]
    assert getattr(last, change) == after[change]
    assert [message["content"] for message in last.messages] == ["Refund me", "Checking.", "Refunded 5"]
    assert not sends_reasoning(last)


async def test_no_credit_or_a_wrong_key_fails_at_once_and_resume_goes_on(agent, running, model):
    model.script = [HttpError(429, "Out of credit.", "insufficient_quota"), HttpError(401, "Bad key."), "Hi"]
    async with running(agent()) as session:
        first, second, third = await session.send("Hello"), await session.resume(), await session.resume()
    assert (first.status, "insufficient_quota" in first.error) == ("failed", True)
    assert (second.status, "401" in second.error) == ("failed", True)
    assert (third.reply, len(model.requests)) == ("Hi", 3)


async def test_half_a_reply_is_a_failed_attempt_in_the_trace_and_never_a_message(agent, running, model):
    model.script = [Answer("Half a", finish="dies"), Answer("Half of", finish="error"), "A whole reply"]
    async with running(agent()) as session:
        view = await session.send("Hello")
    assert [message["content"] for message in view.state["messages"]] == ["Hello", "A whole reply"]
    attempts = [span for span in await session.trace() if span.name == "chat gpt-5.4-mini"]
    assert [span.attributes.get("error.type") for span in attempts] == ["cut_off", "server_error", None]


async def test_the_fallback_takes_over_when_retries_run_out_and_only_for_that_call(agent, running, model):
    model.script = [HttpError(503)] * 3 + ["From the spare", "From the first"]
    async with running(agent(fallback=Model("spare", settings={"temperature": 0}))) as session:
        assert (await session.send("Hello")).reply == "From the spare"
        await session.send("Again")
    assert [request.model for request in model.requests] == ["gpt-5.4-mini"] * 3 + ["spare", "gpt-5.4-mini"]
    assert model.requests[3].body["temperature"] == 0


async def test_retry_after_is_a_timer_that_outlives_the_worker(agent, running, model):
    model.script = [HttpError(429, headers={"retry-after": "1.5"}), "Hi"]
    async with running(agent()) as session:
        await session.send("Hello", wait=False)
        handle = session.client.temporal.get_workflow_handle(session.id)

        async def timers():
            history = await handle.fetch_history()
            return [event for event in history.events if event.HasField("timer_started_event_attributes")]

        await until(timers)
    async with running(agent()) as session:
        assert (await session.wait()).reply == "Hi"
    [failed], [retry], [finished] = await asyncio.gather(
        *(entries(session, type) for type in ("faulted", "retry_set", "finished"))
    )
    assert (retry.at - failed.ended_at).total_seconds() >= 1.5
    assert finished.started_at >= retry.at
