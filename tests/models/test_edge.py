"""One model call through the real `openai` client, with no Temporal."""

import asyncio
import json
import socket
import threading
import time
from email.utils import formatdate
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, Field

from tests.models.conversations import HELLO, LOOK, OPENAI, answered, delta, events
from threadline.journal.records import Call, Message, Usage
from threadline.logic.programs.options import Model
from threadline.logic.programs.tool import tool
from threadline.testing import Answer, HttpError, Raw, ToolCall, call


async def test_text_and_calls_arrive_whole(ask, each_way, scripted):
    pieces = []
    script = ["Let me look it up.", call("look", city="Zürich"), call("look", city="Oslo")]
    reply = await ask(script, each_way, on_text=pieces.append, instructions="Be brief.", tools=[LOOK])
    assert "".join(pieces) == reply.message.content == "Let me look it up."
    assert len(pieces) == (5 if each_way.stream else 1)
    assert [json.loads(made.arguments)["city"] for made in reply.message.tool_calls] == ["Zürich", "Oslo"]
    assert (reply.finish, reply.message.native) == ("tool_calls", None)
    [sent] = scripted.requests
    assert (sent.api, sent.instructions, sent.tools) == (each_way.api, "Be brief.", ["look"])


async def test_the_default_api_is_responses_only_at_openai(ask, scripted, client_for):
    await ask("Hi", Model("gpt-5.4-mini", client=client_for(OPENAI)))
    await ask("Hi", Model("gpt-5.4-mini"))
    assert [sent.api for sent in scripted.requests] == ["responses", "chat"]
    assert scripted.requests[0].body["store"] is False


async def test_a_server_may_ignore_the_wish_for_a_stream(ask):
    whole = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    assert (await ask(Raw(whole, content_type="text/event-stream"))).message.content == "Hi"
    stream = Raw(events(delta("stop", content="Ho"), end="\r\n\r\n").body, content_type="text/plain")
    assert (await ask(stream, Model("local", stream=False))).message.content == "Ho"


async def test_only_empty_and_repeated_call_ids_are_replaced(ask, each_way):
    reply = await ask([ToolCall("look", id=given) for given in ("a", "", "a", "", "b")], each_way)
    ids = [made.id for made in reply.message.tool_calls]
    assert (ids[0], ids[4], len(set(ids))) == ("a", "b", 5)
    assert all(ids)


async def test_an_id_reused_in_a_later_reply_is_kept_on_chat_and_told_apart_on_responses(ask, api, scripted):
    message = Message(role="assistant", tool_calls=[Call(id="a", name="look", arguments="{}")])
    await ask("Done", Model("local", api), answered(message) * 2)
    sent = scripted.requests[0].messages
    assert [m["tool_call_id"] for m in sent if m["role"] == "tool"] == ["a", "a" if api == "chat" else "a_2"]
    assert sent[1]["content"] is None


async def test_malformed_calls_are_kept_as_written_and_resent_in_a_form_that_servers_take(ask, each_way, scripted):
    reply = await ask([ToolCall("look", ""), ToolCall("multi.look", '{"city": "Os')], each_way)
    assert [made.arguments for made in reply.message.tool_calls] == ["", '{"city": "Os']
    await ask("Sorry", each_way, answered(reply.message))
    resent = [made["function"] for made in scripted.requests[1].messages[1]["tool_calls"]]
    assert [json.loads(made["arguments"]) for made in resent] == [{}, {"unparsed": '{"city": "Os'}]
    assert resent[1]["name"] == "multi_look"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
async def test_streamed_calls_stay_apart_without_distinct_indexes(ask, index, ids):
    parts = [{**index, "id": i, "function": {"name": "look", "arguments": '{"n":1}'}} for i in ids]
    reply = await ask(events(*(delta(tool_calls=[part]) for part in parts), delta("stop")))
    assert [(made.name, made.arguments) for made in reply.message.tool_calls] == [("look", '{"n":1}')] * 2
    assert reply.finish == "tool_calls"


async def test_a_character_split_between_chunks_is_joined_and_a_lone_half_replaced(ask, api):
    pieces = []
    reply = await ask(Answer(["a\ud83d", "\ude00b\u2028", "\0\udc00"]), Model("m", api), on_text=pieces.append)
    assert "".join(pieces) == reply.message.content == "a😀b\u2028\0\ufffd"


async def test_reasoning_goes_back_unchanged_and_the_text_is_stored_once(ask, each_way, scripted):
    signed = ToolCall("look", fields={"extra_content": {"signature": "c2ln"}})
    answer = Answer("One moment.", [signed], reasoning="deep thought", fields={"phase": "commentary"})
    message = (await ask(answer, each_way)).message
    assert message.model_dump_json().count("One moment.") == 1
    await ask("Done", each_way, answered(Message.model_validate_json(message.model_dump_json())))
    body = scripted.requests[1].body
    if each_way.api == "chat":
        said = body["messages"][1]
        made = said["tool_calls"][0]
        assert (said["reasoning_content"], said["content"]) == ("deep thought", "One moment.")
    else:
        thought, said, made = body["input"][1:4]
        assert (thought["encrypted_content"], said["content"][0]["text"]) == ("deep thought", "One moment.")
    assert (said["phase"], made["extra_content"]) == ("commentary", {"signature": "c2ln"})


async def test_reasoning_is_withheld_from_another_model_or_api_and_from_an_edited_message(ask, api, scripted):
    message = (await ask(Answer("Yes.", reasoning="deep thought"), Model("one", api))).message
    await ask("Hi", Model("two", api), answered(message))
    await ask("Hi", Model("one", "chat" if api == "responses" else "responses"), answered(message))
    await ask("Hi", Model("one", api), answered(message.model_copy(update={"content": "Nay."})))
    assert [sent.messages[1]["content"] for sent in scripted.requests[1:]] == ["Yes.", "Yes.", "Nay."]
    assert not any("deep thought" in json.dumps(sent.body) for sent in scripted.requests)


async def test_streamed_provider_fields_are_put_together(ask):
    def thinking(text, **more):
        block = {"type": "reasoning.text", "index": 0, "text": text, "format": "v1", **more}
        return delta(reasoning=text, reasoning_details=[block], channel="analysis")

    reply = await ask(events(thinking("Let "), thinking("me", signature="s"), delta("stop", content="Hi")))
    assert reply.message.native.data["fields"] == {
        "reasoning": "Let me",
        "reasoning_details": [
            {"type": "reasoning.text", "index": 0, "text": "Let me", "format": "v1", "signature": "s"}
        ],
    }


async def test_two_messages_in_one_response_are_one_text_and_go_back_as_two(ask, scripted):
    items = [
        {
            "type": "message",
            "role": "assistant",
            "phase": phase,
            "content": [{"type": "output_text", "text": text}],
        }
        for phase, text in [("commentary", "Thinking."), ("final_answer", "Four.")]
    ]
    stream = events(
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Thinking."},
        {"type": "response.output_text.delta", "output_index": 1, "delta": "Four."},
        {"type": "response.completed", "response": {"output": items}},
    )
    pieces, model = [], Model("m", "responses")
    message = (await ask(stream, model, on_text=pieces.append)).message
    assert "".join(pieces) == message.content == "Thinking.\n\nFour."
    await ask("Hi", model, answered(message))
    assert scripted.requests[1].body["input"][1:3] == items


async def test_only_an_error_about_what_we_sent_back_calls_for_going_bare(ask, fault_of, api):
    model = Model("m", api)
    history = answered((await ask(Answer("Yes.", reasoning="thought"), model)).message)
    refusal = HttpError(400, "The encrypted content could not be verified.", "invalid_encrypted_content")
    assert (await fault_of(refusal, model, history)).remedy == "bare"
    assert (await fault_of(refusal, model)).remedy == "none"
    setting = Raw({"error": {"message": "Unsupported: 'reasoning.effort'", "param": "reasoning.effort"}}, 400)
    assert (await fault_of(setting, model, history)).remedy == "none"
    assert (await fault_of(HttpError(400, "Invalid temperature"), model, history)).remedy == "none"


@pytest.mark.parametrize(
    ("finish", "remedy"),
    [("dies", "retry"), ("error", "retry"), ("length", "none"), ("content_filter", "none")],
)
async def test_half_a_reply_is_a_fault(fault_of, each_way, finish, remedy):
    fault = await fault_of(Answer("The first half", finish=finish), each_way)
    assert fault.remedy == remedy
    assert (fault.usage is not None) == (remedy == "none")


async def test_a_reply_cut_short_by_a_full_window_calls_for_a_trim(fault_of, each_way):
    cut = Answer("The", finish="length", usage=Usage(input_tokens=4090, output_tokens=6))
    assert (await fault_of(cut, Model("m", each_way.api))).remedy == "trim"
    assert (await fault_of(cut, each_way)).remedy == "none"  # its window is known, and far from full
    assert (await fault_of(cut, Model("m", each_way.api, {"max_tokens": 6}))).remedy == "none"


@pytest.mark.parametrize(
    "reply",
    [
        Raw("<html>Sign in to this network</html>", content_type="text/html"),
        Raw(""),
        Raw({"choices": None}),
        Raw({"choices": [], "output": 7}),
        Raw("[1, 2]"),
        Raw("data: [DONE]\n\n"),
        Raw('data: {"choices": [{"del'),
        events(delta(content="Half")),
        events(delta("error", content="Half")),
        events(delta("tool_calls")),
        events({"type": "error", "code": "server_error", "message": "Oops"}),
    ],
)
async def test_a_200_without_a_reply_is_retried(fault_of, api, reply):
    assert (await fault_of(reply, Model("m", api))).remedy == "retry"


async def test_a_refusal_is_a_reply(ask, each_way):
    reply = await ask(Answer("I can't help with that.", finish="refusal"), each_way)
    assert (reply.finish, reply.message.content) == ("refusal", "I can't help with that.")


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        *((HttpError(status), "retry") for status in (408, 409, 429, 500, 503, 529)),
        *((HttpError(status), "none") for status in (400, 401, 402, 403, 404, 422)),
        (Raw("<h1>Bad gateway</h1>", 502, "text/html"), "retry"),
        (HttpError(429, "You exceeded your current quota.", "insufficient_quota"), "none"),
        (HttpError(429, "Too many tokens a minute. Slow down."), "retry"),
        (HttpError(500, headers={"x-should-retry": "false"}), "none"),
        (HttpError(400, headers={"x-should-retry": "true"}), "retry"),
        (HttpError(400, "Your input is too big.", "context_length_exceeded"), "trim"),
        (Raw({"object": "error", "message": "This model's maximum context length is 4096."}, 400), "trim"),
        (
            Raw({"error": {"code": 400, "type": "exceed_context_size_error", "message": "Too big"}}, 400),
            "trim",
        ),
        (Raw([{"error": {"message": "The input token count (9) exceeds the maximum (8)."}}], 400), "trim"),
        (HttpError(400, "Please reduce the length of the messages or completion."), "trim"),
        (HttpError(400, "prompt is too long: 210000 tokens > 200000 maximum"), "trim"),
        (HttpError(413, "Request too large", "rate_limit_exceeded"), "trim"),
        (events({"error": {"code": "context_length_exceeded", "message": "Too big"}}), "trim"),
        (events({"error": {"type": "insufficient_quota", "message": "No credit"}}), "none"),
    ],
)
async def test_an_error_gets_the_remedy_for_its_cause_and_one_request(fault_of, scripted, error, remedy):
    assert (await fault_of(error)).remedy == remedy
    assert len(scripted.requests) == 1


async def test_retry_after_is_read_in_each_form(fault_of):
    async def wait(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return (await fault_of(HttpError(429, headers=named))).retry_after

    assert await wait(retry_after="7") == 7
    assert await wait(retry_after="7", retry_after_ms="1500") == 1.5
    assert 3000 < await wait(retry_after=formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert await wait(retry_after="soon") is await wait(retry_after="nan") is None


@pytest.mark.parametrize("written", ['{"name":"look","arguments":{"n":1}}', '<function=look>{"n":1}</function>'])
async def test_a_call_that_groq_refused_reaches_the_engine(ask, written):
    error = {"error": {"code": "tool_use_failed", "message": "No match", "failed_generation": written}}
    for reply in (Raw(error, 400), events(error)):
        [made] = (await ask(reply)).message.tool_calls
        assert (made.name, made.arguments) == ("look", '{"n":1}')


async def test_a_closed_port_is_retried(fault_of, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
        fault = await fault_of("unused")
    assert (fault.type, fault.remedy) == ("connection_error", "retry")


async def test_a_server_needs_no_key_but_no_settings_at_all_is_named(ask, fault_of, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert (await ask("Hi")).message.content == "Hi"
    monkeypatch.setattr(openai.AsyncOpenAI, "post", lambda *a, **k: pytest.fail("a request was made"))
    monkeypatch.delenv("OPENAI_BASE_URL")
    fault = await fault_of("unused")
    assert fault.remedy == "none"
    assert "OPENAI_API_KEY" in fault.message


async def test_an_own_client_is_made_once_and_never_retries(fault_of, scripted):
    made = []

    def azure():
        endpoint = scripted.url.removesuffix("/v1")
        made.append(openai.AsyncAzureOpenAI(azure_endpoint=endpoint, api_key="azure-secret", api_version="1"))
        return made[-1]

    for _ in range(2):
        await fault_of(HttpError(500), Model("mine", client=azure))
    await fault_of(HttpError(500), Model("mine", client=made[0]))
    assert (len(made), len(scripted.requests)) == (1, 3)
    assert scripted.requests[0].path == "/openai/deployments/mine/chat/completions?api-version=1"
    assert scripted.requests[0].headers["api-key"] == "azure-secret"
    await made[0].close()
    assert "AsyncOpenAI" in (await fault_of("unused", Model("m", client=object()))).message


async def test_keys_that_a_server_echoes_are_scrubbed(fault_of, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "plain-looking-secret")
    model = Model("m", settings={"extra_headers": {"X-Gateway-Auth": "Bearer gateway-secret"}})
    echo = "Bad plain-looking-secret, gateway-secret or sk-proj-****wxyz for you"
    for reply in (HttpError(401, echo), events({"error": {"message": echo}}), Raw(echo)):
        assert "Bad [key], [key] or [key] for you" in (await fault_of(reply, model)).message


async def test_settings_pass_through_in_each_apis_words(ask, fault_of, api, scripted):
    settings = {"temperature": 0, "top_k": 5, "max_output_tokens": 9, "reasoning_effort": "low"}
    settings |= {"tool_choice": "auto", "stream_options": None, "extra_body": {"seed": 1}}
    await ask("Hi", Model("m", api, settings))
    body = scripted.requests[0].body
    worded = {"max_tokens": 9, "reasoning_effort": "low"}
    if api == "responses":
        worded = {"max_output_tokens": 9, "reasoning": {"effort": "low"}}
    assert body.items() >= {"temperature": 0, "top_k": 5, "seed": 1, **worded}.items()
    assert not body.keys() & {"tool_choice", "stream_options", "extra_body"}
    for bad in ({"previous_response_id": "resp_1"}, {"temperature": float("nan")}):
        assert (await fault_of("unused", Model("m", api, bad))).remedy == "none"


async def test_images_go_with_their_message(ask, api, scripted):
    image = "data:image/png;base64,AAAA"
    await ask("A cat", Model("m", api), [Message(role="user", content="What?", images=[image])])
    assert scripted.requests[0].messages[0]["content"] == [
        {"type": "text", "text": "What?"},
        {"type": "image_url", "image_url": {"url": image}},
    ]


class Part(BaseModel):
    kind: Literal["a", "b"] = "a"


class Closed(BaseModel):
    default: Part = Field(description="A field named like a keyword.")
    parts: list[Part] | None = None


class Free(BaseModel):
    counts: dict[str, int]


async def test_an_output_schema_is_strict_where_it_can_be(ask, api, scripted, client_for):
    for output in (Closed, Free):
        await ask("{}", Model("m", api, client=client_for(OPENAI)), output=output.model_json_schema())
    closed, free = (
        sent.body["response_format"]["json_schema"] if api == "chat" else sent.body["text"]["format"]
        for sent in scripted.requests
    )
    assert (closed["strict"], closed["schema"]["required"]) == (True, ["default", "parts"])
    part = closed["schema"]["$defs"]["Part"]
    assert (part["additionalProperties"], "default" in part["properties"]["kind"]) == (False, False)
    assert (free["strict"], free["schema"]) == (False, Free.model_json_schema())


async def test_another_server_is_told_the_schema_in_words_so_that_it_can_still_call_tools(ask, api, scripted):
    await ask("{}", Model("m", api), output=Free.model_json_schema(), tools=[LOOK], instructions="Count.")
    [sent] = scripted.requests
    assert not sent.body.keys() & {"response_format", "text"}
    assert sent.instructions.startswith("Count.")
    assert '"counts"' in sent.instructions


async def test_a_tool_is_strict_only_if_its_schema_already_is(ask, api, scripted):
    def exact(city: str): ...
    def loose(city: str = "Oslo"): ...

    await ask("Hi", Model("m", api), tools=[tool(exact).spec, tool(loose).spec])
    assert [t.get("function", t)["strict"] for t in scripted.requests[0].body["tools"]] == [True, False]


async def test_cost_counts_cached_tokens_at_their_own_price(ask, each_way):
    usage = Usage(input_tokens=1000, output_tokens=200, cached_tokens=600, reasoning_tokens=50)
    reply = await ask(Answer("Hi", usage=usage), each_way)
    uncached = await ask(Answer("Hi", usage=usage.model_copy(update={"cached_tokens": 0})), each_way)
    assert reply.usage.model_dump(exclude={"cost"}) == usage.model_dump(exclude={"cost"})
    assert 0 < reply.usage.cost < uncached.usage.cost
    assert reply.window > 100_000


async def test_an_unknown_price_or_missing_usage_is_never_zero(ask, api):
    for name in ("home-made", "deepseek-r1:7b"):
        reply = await ask("Hi", Model(name, api))
        assert (reply.usage.tokens > 0, reply.usage.cost, reply.window) == (True, None, None)
    assert (await ask(Answer("Hi", usage=None), Model("gpt-5.4-mini", api))).usage.cost is None


async def test_text_is_given_as_it_arrives_and_a_call_can_be_cancelled(ask, api):
    release, first = threading.Event(), asyncio.Event()

    def slowly():
        yield "First"
        release.wait()

    task = asyncio.create_task(ask(Answer(slowly()), Model("m", api), on_text=lambda _: first.set()))
    await first.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    release.set()


async def test_the_scripted_model_refuses_a_call_without_its_result(fault_of, api):
    message = Message(role="assistant", tool_calls=[Call(id="a", name="look", arguments="{}")])
    fault = await fault_of("unused", Model("m", api), [HELLO, message, HELLO])
    assert "no result straight after" in fault.message
