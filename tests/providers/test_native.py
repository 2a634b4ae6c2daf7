"""Anthropic, Gemini and Bedrock through their own SDKs."""

import asyncio
import base64
import json
import socket
import threading

import pytest
from pydantic import BaseModel, Field

from tests.providers.servers import KEY, SESSION_TOKEN, Fails, Says, signature
from threadline import Agent, Model
from threadline.errors import DefinitionError
from threadline.testing import worker
from threadline.types import Call, Message, ModelFailure, ToolSpec

HELLO = Message(role="user", content="Hello")
PAY = ToolSpec(name="pay", description="", parameters={"type": "object", "properties": {"amount": {"type": "integer"}}})
THINKS = {"reasoning_effort": "low"}
CAP = {"max_output_tokens": 8000}  # without one, Claude is asked for a stream whatever `stream` says


def results(message, content="paid"):
    return [Message(role="tool", tool_call_id=call.id, content=content) for call in message.tool_calls]


def journalled(message):
    return Message.model_validate_json(message.model_dump_json(exclude_defaults=True))


async def fault_of(call):
    with pytest.raises(ModelFailure) as raised:
        await call
    assert raised.value.__context__ is None
    return raised.value.fault


@pytest.mark.parametrize("stream", [True, False])
async def test_a_turn_with_thinking_and_calls_sends_its_signatures_back(api, ask, stream):
    calls = [("pay", {"amount": 5}), ("pay", {})]
    api.script = [
        Says(["I will ", "pay."], calls, "Two payments.", redacted=True),
        Says("Paid.", thinking="Done."),
        Says("Bye"),
    ]
    pieces, options = [], {"tools": [PAY], "settings": THINKS | CAP, "stream": stream}

    first = await ask(api, HELLO, on_text=pieces.append, **options)
    assert (first.message.content, first.finish) == ("I will pay.", "tool_calls")
    assert pieces == (["I will ", "pay."] if stream else [])
    assert [(call.name, json.loads(call.arguments)) for call in first.message.tool_calls] == calls
    assert "I will" not in first.message.native.model_dump_json()

    so_far = [HELLO, journalled(first.message), *results(first.message)]
    second = await ask(api, *so_far, **options)
    await ask(api, *so_far, journalled(second.message), HELLO, **options)

    assert (second.message.content, second.finish, api.refusals) == ("Paid.", "stop", [])
    sent = json.dumps(api.requests[-1])
    if api.provider == "gemini":
        own = base64.urlsafe_b64encode(base64.b64decode(signature("gemini", api.model))).decode()
        assert sent.count(own) == 2
    else:
        assert all(signature(api.provider, api.model, text) in sent for text in ("Two payments.", "Done."))
        assert "redacted" in sent and all("budget_tokens" in json.dumps(body) for body in api.requests)


@pytest.mark.parametrize("stream", [True, False])
async def test_usage_and_cost_count_the_cache(api, ask, stream):
    api.script = [Says("Hi", thinking="Hm.", tokens=(1000, 200, 10_000, 4000))]
    reply = await ask(api, HELLO, stream=stream, settings=CAP)
    claude = (1000 * 1 + 200 * 5 + 10_000 * 0.10 + 4000 * 1.25) / 1e6
    expected = {
        "anthropic": ("anthropic", 15_000, 0, claude),
        "gemini": ("gcp.gemini", 11_000, 100, (1000 * 0.50 + 200 * 3 + 10_000 * 0.05) / 1e6),
        "bedrock": ("aws.bedrock", 15_000, 0, claude * 1.1),  # a regional profile costs a tenth more
    }[api.provider]
    usage = reply.usage
    assert (reply.provider, usage.input_tokens, usage.reasoning_tokens, usage.cost) == pytest.approx(expected)
    assert (usage.output_tokens, usage.cached_tokens, reply.model) == (200, 10_000, api.model)
    assert reply.window >= 200_000


async def test_a_model_with_no_listed_price_has_an_unknown_cost(api, ask):
    api.script = [Says("Hi")]
    reply = await ask(api, HELLO, name="acme.unlisted-v1")
    assert (reply.usage.tokens, reply.usage.cost, reply.window) == (120, None, None)


@pytest.mark.parametrize(("provider", "mark"), [("anthropic", "cache_control"), ("bedrock", "cachePoint")])
async def test_a_conversation_is_cached_unless_told_otherwise_and_a_lone_prompt_is_not(apis, ask, provider, mark):
    api = apis[provider]
    api.script = lambda _: Says("Hi")
    await ask(api, HELLO, tools=[PAY])
    await ask(api, HELLO)
    await ask(api, HELLO, tools=[PAY], settings={"cache": False})
    assert [json.dumps(body).count(mark) for body in api.requests] == [3, 1, 0]


async def test_other_providers_calls_and_odd_messages_go_out_in_a_form_that_is_taken(api, ask):
    def calling(*ids, text="", arguments="{}"):
        return Message(
            role="assistant", content=text, tool_calls=[Call(id=id, name="pay", arguments=arguments) for id in ids]
        )

    conversation = [Message(role="user"), Message(role="assistant"), HELLO, HELLO]
    for message in (
        calling("functions.pay:0", "x" * 200),
        calling("call_0", text="\n\n", arguments='{"amount": '),
        calling("call_0", arguments='{"amount": NaN, "to": "\\ud800"}'),
    ):
        conversation += [message, *results(message, content="")]
    api.script = lambda _: Says("Hi")
    choice = ToolSpec(name="pick", description="Pick.", parameters={"anyOf": [PAY.parameters, PAY.parameters]})
    many = [
        PAY.model_copy(
            update={
                "name": f"pay{n}",
                "parameters": PAY.parameters | {"additionalProperties": False, "required": ["amount"]},
            }
        )
        for n in range(25)
    ]

    await ask(api, *conversation, tools=[PAY, choice, *many], settings=THINKS)
    await ask(api, *conversation, HELLO, tools=[PAY], settings=THINKS)  # as after a cancelled turn
    await ask(api, *conversation, settings=THINKS | {"tool_choice": "auto"})  # a deploy has taken the tools away
    await ask(api, Message(role="assistant", content="Welcome!"), HELLO)  # a greeting put in by an edit
    assert api.refusals == []


@pytest.mark.parametrize(
    ("provider", "settings"),
    [
        ("anthropic", THINKS),
        ("anthropic", {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}}),
        ("bedrock", THINKS),
        (
            "bedrock",
            {"bedrock_additional_model_requests_fields": {"thinking": {"type": "enabled", "budget_tokens": 1024}}},
        ),
    ],
)
async def test_claude_takes_over_a_turn_without_thinking_and_thinks_again_in_the_next(apis, ask, provider, settings):
    apis["gemini"].script = [Says(calls=[("pay", {})], thinking="Gemini's thought.")]
    began = (await ask(apis["gemini"], HELLO, tools=[PAY])).message
    api, turn = apis[provider], [HELLO, began, *results(began)]
    api.script = lambda _: Says("Paid.")
    ended = (await ask(api, *turn, tools=[PAY], settings=settings)).message
    await ask(api, *turn, ended, HELLO, tools=[PAY], settings=settings)
    assert ["budget_tokens" in json.dumps(body) for body in api.requests] == [False, True]
    assert "Gemini's thought" not in json.dumps(api.requests)


async def test_signatures_go_to_no_other_model_and_not_with_an_edited_message(api, ask):
    api.script = [Says("Hi", thinking="A secret."), Says("One"), Says("Two")]
    said = (await ask(api, HELLO)).message
    await ask(api, HELLO, said, HELLO, name=f"{api.model}-other")
    await ask(api, HELLO, said.model_copy(update={"content": "Ho"}), HELLO)
    assert api.refusals == [] and "A secret" not in json.dumps(api.requests)


async def test_a_refused_signature_is_left_out_next_time_but_a_wrong_thinking_setting_costs_none(api, ask):
    api.script = [
        Says("Hi", thinking="Hm."),
        Fails(400, api.invalid, "`max_tokens` must exceed `thinking.budget_tokens`"),
    ]
    said = (await ask(api, HELLO)).message
    assert (await fault_of(ask(api, HELLO, said, HELLO))).remedy == "none"
    own = signature("gemini", api.model) if api.provider == "gemini" else signature(api.provider, api.model, "Hm.")
    stale = Message.model_validate_json(said.model_dump_json().replace(own, signature("stale")))
    assert (await fault_of(ask(api, HELLO, stale, HELLO))).remedy == "bare"


async def test_reasoning_in_tags_is_neither_streamed_nor_recorded_as_the_answer(api, ask):
    api.script, pieces = [Says(["<think>Let me", " see.</think>\nI will", " pay."], thinking="Hm."), Says("Bye")], []
    said = (await ask(api, HELLO, on_text=pieces.append)).message
    await ask(api, HELLO, said, HELLO)
    assert said.content == "".join(pieces) == "I will pay." and '"I will pay."' in json.dumps(api.requests[-1])


async def test_a_session_asks_again_after_an_empty_reply_and_trims_after_an_overflow(apis, env, sid):
    api, agent = apis["anthropic"], Agent("helper", model=Model(apis["anthropic"].model, provider="anthropic"), retry=1)
    too_long = Fails(400, api.invalid, "input length and `max_tokens` exceed context limit: 197000 + 64000 > 200000")
    api.script = [Says(), Says(thinking="Hm."), Says("word " * 500), too_long, Says("Short.")]
    async with worker(agent) as client:
        replies = [(await client.session(sid, agent).send(text)).reply for text in ("One", "Two", "Three")]
    assert (replies, api.refusals) == (["", "word " * 500, "Short."], [])
    assert [len(body["messages"]) for body in api.requests] == [1, 1, 3, 5, 1]


async def test_an_image_is_sent_in_the_providers_form(api, ask):
    data = base64.b64encode(b"PNG bytes").decode()
    api.script = [Says("A mug.")]
    await ask(api, Message(role="user", images=[f"data:image/png;base64,{data}"]))
    assert data in json.dumps(api.requests) and "png" in json.dumps(api.requests) and "data:" not in str(api.requests)
    api.script = [Says("I see none.")]
    await ask(api, Message(role="user", images=["data:image/png;base64,A", "data:text/plain,unchecked", "data:,x"]))
    assert json.dumps(api.requests[-1]).count("is left out") == 3 and "unchecked" not in json.dumps(api.requests)


class Triage(BaseModel):
    team: str
    urgency: int = Field(ge=1, le=5)


class Tree(BaseModel):
    children: list["Tree"]


class Forest(BaseModel):
    trees: list[Tree]


class Scores(BaseModel):
    by_team: dict[str, int]


Wide = type("Wide", (BaseModel,), {"__annotations__": {f"field{n}": int | str | None for n in range(40)}})


async def test_a_typed_answers_schema_is_enforced_where_it_can_be_and_otherwise_told(api, ask):
    api.script = lambda _: Says("{}")
    cases = [(Triage, [], True), (Triage, [PAY], False), (Forest, [], False), (Scores, [], False)]
    for output, tools, enforced in [*cases, (Wide, [], api.provider == "gemini")]:  # Claude limits a schema's unions
        await ask(api, HELLO, output=output.model_json_schema(), tools=tools)
        body, field = api.requests.pop(), next(iter(output.model_fields))
        told = field in json.dumps(body.get("system") or body["systemInstruction"])
        held = field in json.dumps([body.get(name) for name in ("output_config", "outputConfig", "generationConfig")])
        assert (held, told, api.requests) == (enforced, not enforced, []), output


async def test_common_settings_are_reworded(api, ask):
    api.script = [Says("Hi")]
    settings = {"max_output_tokens": 777, "stop": "END", "temperature": None, "extra_headers": {"x-team": "billing"}}
    await ask(api, HELLO, settings=settings)
    sent = json.dumps(api.requests)
    assert 'okens": 777' in sent and '["END"]' in sent and "temperature" not in sent
    assert api.headers[0]["x-team"] == "billing"


GEMINI_WAIT = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"}]
FAILURES = {
    "anthropic": [
        (Fails(429, "rate_limit_error", "Too many input tokens per minute.", {"retry-after": "17"}), "retry", 17),
        (Fails(529, "overloaded_error", "Overloaded"), "retry", None),
        (Fails(500, "api_error", "Internal", {"x-should-retry": "false"}), "none", None),
        (Says("Half", then=Fails(529, "overloaded_error", "Overloaded")), "retry", None),
        (Fails(400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum"), "trim", None),
        (Fails(413, "request_too_large", "Request exceeds the maximum allowed number of bytes."), "trim", None),
        (Fails(400, "invalid_request_error", "Your credit balance is too low to access the API."), "none", None),
        (Fails(401, "authentication_error", "invalid x-api-key"), "none", None),
        (Says("Half", ends="model_context_window_exceeded"), "trim", None),
        (Says("Half", ends="max_tokens"), "none", None),
        (Says(ends="refusal"), "none", None),
        (Says("Half", ends="refusal"), "none", None),
    ],
    "gemini": [
        (Fails(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", details=GEMINI_WAIT), "retry", 37),
        (Fails(503, "UNAVAILABLE", "The model is overloaded."), "retry", None),
        (Says("Half", then=Fails(429, "RESOURCE_EXHAUSTED", "Exhausted.", details=GEMINI_WAIT)), "retry", 37),
        (
            Fails(
                400,
                "INVALID_ARGUMENT",
                "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
            ),
            "trim",
            None,
        ),
        (Fails(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."), "none", None),
        (Says(ends="MALFORMED_FUNCTION_CALL"), "retry", None),
        (Says("Half", ends="OTHER"), "retry", None),
        (Says("Half", ends="MAX_TOKENS"), "none", None),
        (Says(ends="PROHIBITED_CONTENT"), "none", None),
    ],
    "bedrock": [
        (Fails(429, "ThrottlingException", "Too many tokens, please wait before trying again."), "retry", None),
        (Fails(503, "ServiceUnavailableException", "Unable to process.", {"retry-after": "9"}), "retry", 9),
        (Fails(424, "ModelErrorException", "The system encountered an unexpected error."), "retry", None),
        (Says("Half", then=Fails(429, "ThrottlingException", "Too many tokens, please wait.")), "retry", None),
        (Says("Half", then=Fails(424, "ModelStreamErrorException", "The stream failed.")), "retry", None),
        (Fails(400, "ValidationException", "Input is too long for requested model."), "trim", None),
        (Fails(403, "AccessDeniedException", "You don't have access to the model."), "none", None),
        (Says("Half", ends="model_context_window_exceeded"), "trim", None),
        (Says("Half", ends="max_tokens"), "none", None),
        (Says("Sorry.", ends="guardrail_intervened"), "none", None),
    ],
}


async def test_each_failure_is_one_request_and_names_its_remedy_and_wait(api, ask):
    cases = [
        *FAILURES[api.provider],
        (Says("Half", then="stops"), "retry", None),
        (Says("Half", then="dies"), "retry", None),
    ]
    for count, (reply, remedy, wait) in enumerate(cases, 1):
        api.script = [reply]
        fault = await fault_of(ask(api, HELLO))
        assert (fault.remedy, fault.retry_after, len(api.requests)) == (remedy, wait, count), (reply, fault)
        if isinstance(said := getattr(reply, "then", reply), Fails):
            assert said.message in fault.message
        assert fault.provider in ("anthropic", "gcp.gemini", "aws.bedrock")


async def test_a_reply_that_was_cut_off_still_costs_its_tokens(api, ask):
    api.script = [Says("Half", ends="MAX_TOKENS" if api.provider == "gemini" else "max_tokens")]
    fault = await fault_of(ask(api, HELLO))
    assert fault.usage.tokens == 120 and fault.usage.cost > 0 and "max_output_tokens" in fault.message


async def test_a_server_that_is_gone_is_retried(api, ask):
    api.__exit__()
    fault = await fault_of(ask(api, HELLO))
    assert (fault.type, fault.remedy) == ("connection_error", "retry")


async def test_a_proxy_that_is_down_is_named(api, ask, monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://ann:hunter2@127.0.0.1:{unheard.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        fault = await fault_of(ask(api, HELLO))
    assert "which http_proxy sets" in fault.message and "hunter2" not in fault.message
    assert (fault.remedy, api.requests) == ("retry", [])


async def test_a_cancel_ends_a_stream_that_hangs(api, ask):
    api.script, began = [Says("Half", then=(go_on := threading.Event()))], asyncio.Event()
    call = asyncio.create_task(ask(api, HELLO, on_text=lambda _: began.set()))
    await began.wait()
    call.cancel()
    await asyncio.wait([call], timeout=30)
    go_on.set()
    assert call.cancelled()


def own_client(api):
    """With the SDK's retries on."""
    if api.provider == "anthropic":
        import anthropic

        return anthropic.AsyncAnthropic(base_url=api.url, api_key=KEY, max_retries=5)
    if api.provider == "gemini":
        from google import genai

        return genai.Client(api_key=KEY, http_options={"base_url": api.url, "retry_options": {"attempts": 5}})
    import boto3

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": "dummy-secret", "aws_session_token": SESSION_TOKEN}
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=api.url, **keys)


def own_provider(api):
    from pydantic_ai.providers import anthropic, bedrock, google

    kind, argument = {
        "anthropic": (anthropic.AnthropicProvider, "anthropic_client"),
        "gemini": (google.GoogleProvider, "client"),
        "bedrock": (bedrock.BedrockProvider, "bedrock_client"),
    }[api.provider]
    return kind(**{argument: own_client(api)})


@pytest.mark.parametrize("given", ["environment", "client", "provider"])
async def test_however_it_is_configured_the_sdk_does_not_retry_and_no_credential_is_recorded(
    api, ask, given, monkeypatch
):
    options = {
        "environment": dict,
        "client": lambda: {"client": lambda: own_client(api)},
        "provider": lambda: {"provider": own_provider(api)},
    }[given]()
    if given != "environment":  # so that the secrets are known from the client alone
        for name in ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"):
            monkeypatch.setenv(name, "another-dummy")
    secret = SESSION_TOKEN if api.provider == "bedrock" else KEY
    api.script = [Fails(503, "Unavailable", f"Can't serve {secret} now."), Says("Hi")]

    fault = await fault_of(ask(api, HELLO, **options))
    assert (fault.remedy, len(api.requests)) == ("retry", 1) and "Can't serve [key] now." in fault.message
    assert (await ask(api, HELLO, **options)).message.content == "Hi"


async def test_a_pydantic_ai_model_brings_its_own_settings_and_must_have_the_same_name(apis, ask):
    from pydantic_ai.models.anthropic import AnthropicModel

    api = apis["anthropic"]
    api.script, own = [Says("Hi")], AnthropicModel(api.model, provider=own_provider(api), settings={"max_tokens": 99})
    await ask(api, HELLO, provider=own)
    assert api.requests[0]["max_tokens"] == 99
    with pytest.raises(DefinitionError, match="Use one name for both"):
        Model("claude-other", provider=own)


async def test_a_subclassed_or_wrapped_model_takes_its_providers_settings_and_another_models_turn(apis, ask):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.wrapper import WrapperModel

    api = apis["anthropic"]
    api.script = lambda _: Says("Hi")
    own = type("Own", (AnthropicModel,), {})(api.model, provider=own_provider(api), settings={"thinking": "low"})
    began = Message(role="assistant", tool_calls=[Call(id="a", name="pay", arguments="{}")])
    for model in (own, WrapperModel(own)):
        settings = {"anthropic_metadata": {"user_id": "ann"}}
        await ask(api, HELLO, began, *results(began), tools=[PAY], provider=model, settings=settings)
    assert [body["metadata"] for body in api.requests] == [{"user_id": "ann"}] * 2


async def test_a_boto3_client_keeps_its_retries_for_the_applications_own_calls(apis, ask):
    api = apis["bedrock"]
    client = own_client(api)
    api.script = [Says("Hi"), Fails(503, "ServiceUnavailableException", "Busy."), Says("Ho")]
    await ask(api, HELLO, client=client)
    given = [{"role": "user", "content": [{"text": "Hello"}]}]
    answer = await asyncio.to_thread(client.converse, modelId=api.model, messages=given)
    assert answer["ResponseMetadata"]["RetryAttempts"] == 1


async def test_a_request_that_the_sdk_will_not_send_is_not_retried(apis, ask, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    fault = await fault_of(ask(apis["bedrock"], HELLO))
    assert fault.remedy == "none" and "Bearer authorization requires an HTTPS endpoint" in fault.message


async def test_a_wrong_client_or_a_missing_variable_is_named_and_not_retried(api, ask, monkeypatch):
    fault = await fault_of(ask(api, HELLO, client=object()))
    assert fault.remedy == "none" and "`client` must be" in fault.message
    variable = {"anthropic": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY", "bedrock": "AWS_REGION"}[api.provider]
    monkeypatch.delenv(variable)
    fault = await fault_of(ask(api, HELLO))
    assert fault.remedy == "none" and variable in fault.message and api.requests == []
