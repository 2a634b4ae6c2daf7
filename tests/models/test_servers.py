"""Each server's own rules, enforced over loopback, at its own host and behind a name that says nothing."""

import json
import re
from itertools import pairwise

import pytest
from pydantic import BaseModel, RootModel

from tests.models.conversations import HELLO, LOOK, OPENAI, answered, delta, events
from threadline import Model, tool
from threadline.edges.models import ModelFailure, Request
from threadline.journal.records import Call, Message, Native, ToolSpec, Usage
from threadline.testing import Answer, HttpError, Raw, ToolCall, call
from threadline.testing.model import _Handler


def calls_in(request):
    return [made for message in request.messages for made in message.get("tool_calls", ())]


def empty_message(request):
    for message in request.messages:
        if message["role"] != "tool" and not message.get("tool_calls") and not (message["content"] or "").strip():
            return HttpError(400, "Assistant message must have either content or tool_calls, but not none.")
    return None


def openai(request):
    if "max_tokens" in request.body:
        return HttpError(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if any(len(made["id"]) > 40 for made in calls_in(request)):
        return HttpError(400, "Invalid 'messages[1].tool_calls[0].id': string too long.", "string_above_max_length")
    schemas = [each["function"]["parameters"] for each in request.body.get("tools", ())]
    schemas += [request.body["response_format"]["json_schema"]["schema"]] if "response_format" in request.body else []
    if any(schema.get("type") != "object" or "anyOf" in schema for schema in schemas):
        return HttpError(400, "Invalid schema: it must have type 'object' and not have 'anyOf' at the top level.")
    return None


def mistral(request):
    for name in request.body.keys() & {"max_completion_tokens", "store"}:
        detail = {"type": "extra_forbidden", "loc": ["body", name], "msg": "Extra inputs are not permitted"}
        return Raw({"object": "error", "message": {"detail": [detail]}}, 422)
    for made in calls_in(request):
        if not re.fullmatch(r"[a-zA-Z0-9]{9}", made["id"]):
            return HttpError(400, f"Tool call id was {made['id']} but must be a-z, A-Z, 0-9, with a length of 9.")
    if ("tool", "user") in pairwise(message["role"] for message in request.messages):
        return HttpError(400, "Unexpected role 'user' after role 'tool'")
    return empty_message(request)


def gemini(request):
    for message in request.messages:
        for first in message.get("tool_calls", ())[:1]:
            signature = first.get("extra_content", {}).get("google", {}).get("thought_signature")
            if signature not in ("signed", "skip_thought_signature_validator"):
                return Raw([{"error": {"code": 400, "message": "Function call is missing a thought_signature."}}], 400)
    return None


def deepseek(request):
    if any("tool_calls" in message and "reasoning_content" not in message for message in request.messages):
        return HttpError(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    if request.body.get("response_format", {}).get("type") == "json_schema":
        return HttpError(400, "This response_format type is unavailable now")
    return None


def groq(request):
    if any("reasoning_content" in message for message in request.messages):
        return HttpError(400, "'messages.1' : property 'reasoning_content' is unsupported")
    if request.body.get("response_format", {}).get("type") == "json_schema":
        return HttpError(400, "This model does not support response format `json_schema`.")
    return None


def anthropic(request):
    ids = [made["id"] for made in calls_in(request)]
    if len(set(ids)) < len(ids):
        return HttpError(400, "messages.3.content.0: `tool_use` ids must be unique")
    return empty_message(request)


SERVERS = {
    openai: (OPENAI, "gpt-5.4-mini"),
    mistral: ("https://api.mistral.ai/v1", "mistral-large-latest"),
    gemini: ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-3-pro-preview"),
    deepseek: ("https://api.deepseek.com", "deepseek-reasoner"),
    groq: ("https://api.groq.com/openai/v1", "llama-3.3-70b-versatile"),
    anthropic: ("https://api.anthropic.com/v1", "claude-sonnet-4-5"),
}


def calling(*ids, **fields):
    return Message(role="assistant", tool_calls=[Call(id=id, name="look", arguments="{}") for id in ids], **fields)


ELSEWHERE = [  # begun at other providers, with an empty reply and a cancelled turn
    *answered(Message(role="assistant"))[:2],
    *answered(calling("call_" + "x" * 50, "functions.look:0")),
    *answered(calling("functions.look:0", native=Native.model_construct(api="future", model="alias", data=[1]))),
]


class Total(BaseModel):
    total: int


@pytest.fixture
def send(models, scripted):
    """Sends a request to a server that enforces some rules, and returns how many requests that took."""

    async def send(rules, model, messages=(HELLO,), **fields):
        scripted.script, before = lambda request: rules(request) or "Done", len(scripted.requests)
        assert (await models.call(Request(model, None, messages, **fields))).message.content == "Done"
        return len(scripted.requests) - before

    return send


@pytest.mark.parametrize("rules", SERVERS)
async def test_a_known_server_takes_the_first_request(rules, send, client_for, scripted):
    url, name = SERVERS[rules]
    for cap in ("max_output_tokens", "max_completion_tokens"):
        model = Model(name, "chat", {cap: 50}, client_for(url))
        assert await send(rules, model, ELSEWHERE, tools=[LOOK]) == 1
        assert await send(rules, model, output=Total.model_json_schema()) == 1
        assert scripted.requests[-1].body["max_completion_tokens" if rules in (openai, groq) else "max_tokens"] == 50
        assert "response_format" in scripted.requests[-1].body


@pytest.mark.parametrize("rules", SERVERS)
@pytest.mark.parametrize("gateway", ["https://openrouter.ai/api/v1", "http://litellm.internal:4000"])
async def test_behind_a_gateway_the_models_name_tells_how_to_send_earlier_calls(rules, gateway, send, client_for):
    model = Model(f"maker/{SERVERS[rules][1]}", client=client_for(gateway))
    assert await send(rules, model, ELSEWHERE, tools=[LOOK]) == 1


@pytest.mark.parametrize("rules", SERVERS)
async def test_where_no_name_tells_a_refusal_does_and_is_remembered(rules, send):
    model = Model("alias", settings={"max_output_tokens": 50})
    for fields in ({"tools": [LOOK]}, {"output": Total.model_json_schema()}):
        assert await send(rules, model, ELSEWHERE, **fields) <= 3
        assert await send(rules, model, ELSEWHERE, **fields) == 1


async def test_a_models_name_does_not_speak_for_another_known_host(send, client_for):
    assert await send(groq, Model("moonshotai/kimi-k2", client=client_for(SERVERS[groq][0])), ELSEWHERE) == 1


async def test_a_name_that_misleads_is_overruled_by_the_server(send):
    assert await send(groq, Model("kimi-k2"), ELSEWHERE) == 2


async def test_a_server_that_refuses_every_form_ends_the_attempt_and_teaches_nothing(send, scripted):
    model = Model("alias", settings={"max_output_tokens": 50})
    with pytest.raises(ModelFailure, match="Change `max_output_tokens` in the model's settings"):
        await send(lambda _: HttpError(400, "Unsupported: max_tokens, max_completion_tokens"), model)
    assert len(scripted.requests) == 3
    assert await send(mistral, model) == 1


@pytest.mark.parametrize(
    ("message", "settings", "advice"),
    [
        ("'temperature' must be 1", {"temperature": 0}, "Change `temperature` in"),
        ("response_format.type: invalid value", {}, 'settings={"response_format": None}'),
        ("json_schema is not supported as response_format", {"response_format": {"type": "x"}}, "Change `response_"),
        ("'stream' must be false", {}, "stream=False"),
    ],
)
async def test_a_refused_field_is_named_as_a_setting(fault_of, message, settings, advice):
    fault = await fault_of(HttpError(400, message), Model("m", settings=settings), output=Total.model_json_schema())
    assert advice in fault.message


async def test_a_servers_own_signatures_and_reasoning_are_not_replaced(ask, scripted):
    signed = ToolCall("look", fields={"extra_content": {"google": {"thought_signature": "signed"}}})
    for name in ("gemini-3-pro", "deepseek-reasoner"):
        reply = await ask(Answer(calls=[signed, call("look")], reasoning="Hm."), Model(name))
        await ask("Done", Model(name), answered(reply.message))
        sent = scripted.requests[-1].messages[1]
        assert [made.get("extra_content") for made in sent["tool_calls"]] == [signed.fields["extra_content"], None]
        assert sent["reasoning_content"] == "Hm."


async def test_a_conversation_goes_from_responses_to_chat_and_back(ask, scripted):
    messages = [HELLO]
    for api in ("responses", "chat", "responses"):
        reply = await ask(Answer(calls=[call("look")], reasoning=f"on {api}"), Model("m", api), messages)
        messages = messages + answered(reply.message)[1:]
    _, chat, back = (json.dumps(request.body) for request in scripted.requests)
    assert ("on responses" in chat, "on responses" in back, "on chat" in back) == (False, True, False)


@pytest.mark.parametrize("api", ["responses"])
async def test_a_fallback_goes_on_from_the_first_models_calls(agent, running, model):
    @tool
    def look() -> str:
        return "seen"

    def script(request):
        if request.model == "alias":
            return mistral(request) or f"It was {request.messages[-1]['content']}."
        return HttpError(402) if calls_in(request) else Answer(calls=[call("look")], reasoning="Hm.")

    model.script = script
    async with running(agent(tools=[look], retry=1, fallback=Model("alias"))) as session:
        assert (await session.send("Look")).reply == "It was seen."


class Tree(BaseModel):
    children: list["Tree"]


async def test_schemas_that_are_no_plain_object_reach_openai(send, client_for, scripted):
    model = Model("gpt-5.4-mini", "chat", client=client_for(OPENAI))
    either = ToolSpec(name="find", description="", parameters={"anyOf": [Total.model_json_schema(), LOOK.parameters]})
    await send(openai, model, tools=[either], output=Tree.model_json_schema())
    assert scripted.requests[-1].body["response_format"]["json_schema"]["strict"]
    await send(openai, model, output=RootModel[list[int]].model_json_schema())
    assert '"array"' in scripted.requests[-1].instructions


async def test_a_schema_that_is_not_enforced_is_given_in_words_for_that_request_alone(send, client_for, scripted):
    def one_schema(request):
        return "Tree" in str(request.body.get("response_format")) and HttpError(400, "Invalid schema: not permitted")

    client = client_for(OPENAI)
    for output, settings in [(Tree, {}), (Total, {}), (Total, {"response_format": None})]:
        await send(one_schema, Model("gpt-5.4-mini", "chat", settings, client), output=output.model_json_schema())
    forms = [("response_format" in sent.body, bool(sent.instructions)) for sent in scripted.requests]
    assert forms == [(True, False), (False, True), (True, False), (False, True)]


async def test_no_request_holds_an_empty_message(ask, api, scripted):
    model = Model("m", api)
    thought_only = (await ask(Answer(" ", reasoning="Hm.", fields={"phase": "final_answer"}), model)).message
    padded = (await ask(Answer("\n", [call("look")], reasoning="Kept."), model)).message
    await ask("Hi", model, [Message(role="user"), thought_only, *answered(padded)])
    sent = scripted.requests[-1]
    assert [m["content"] for m in sent.messages] == ["(empty message)", "(no reply)", "Hello", None, "ok"]
    assert "Kept." in json.dumps(sent.body)


async def test_only_snowflakes_streams_may_end_without_a_reason(ask, fault_of, client_for):
    model = Model("m", client=client_for("https://acme.snowflakecomputing.com/api/v2/cortex/v1"))
    half = events(delta("", content="Hi"))
    whole = Raw(half.body + "data: [DONE]\n\n")
    assert (await ask(whole, model)).message.content == "Hi"
    assert (await fault_of(half, model)).type == (await fault_of(whole)).type == "cut_off"


@pytest.fixture(params=[4096, None], ids=["with its window", "without"])
def ollama(request, model, monkeypatch):
    """Drops the oldest messages that don't fit 4,096 tokens. Returns how many it dropped of each request."""
    dropped = []

    def script(sent):
        sizes = [len(message["content"]) // 4 + 4 for message in sent.messages]
        dropped.append(next(n for n in range(len(sizes)) if sum(sizes[n:]) <= 4096 or n == len(sizes) - 1))
        usage = {"prompt_tokens": min(sum(sizes[dropped[-1] :]), 4096), "completion_tokens": 1}
        return events(delta("stop", content="Noted.") | {"system_fingerprint": "fp_ollama", "usage": usage})

    def running_models(handler):
        listed = {"models": [{"name": "alias:latest", "context_length": request.param}]}
        handler._send(Raw(listed) if request.param and handler.path == "/api/ps" else Raw("", 404))

    model.script = script
    monkeypatch.setattr(_Handler, "do_GET", running_models, raising=False)
    return dropped


async def test_ollama_on_any_port_names_its_window_when_it_leaves_something_out(ollama, models, scripted):
    def asking(words):
        return models.call(Request(Model("alias"), None, [Message(role="user", content="word " * words)]))

    assert (await asking(3000)).message.content == "Noted."
    with pytest.raises(ModelFailure, match="OLLAMA_CONTEXT_LENGTH") as raised:
        await asking(6000)
    assert raised.value.fault.remedy == "trim"


@pytest.mark.parametrize("api", ["chat"])
async def test_no_reply_of_ollamas_to_part_of_a_conversation_is_kept(ollama, agent, running):
    async with running(agent(model="alias")) as session:
        for _ in range(3):
            assert (await session.send("word " * 2000)).reply == "Noted."
            assert ollama[-1] == 0


async def test_another_servers_low_count_is_not_taken_for_dropped_messages(ask):
    long = [Message(role="user", content="word " * 6000)]
    assert (await ask(Answer("Hi", usage=Usage(input_tokens=10)), messages=long)).message.content == "Hi"
