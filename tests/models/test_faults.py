"""What servers say when a call fails or is billed, and what is made of it."""

import socket

import pytest

from tests.models.conversations import OPENAI, delta, events
from threadline import Model
from threadline.edges.models.faults import refused
from threadline.testing import HttpError, Raw, ScriptedModel

FINISHES = {
    "trim": "model_context_window_exceeded model_length max_context",
    "none": "MAX_TOKENS sensitive SAFETY PROHIBITED_CONTENT SPII BLOCKLIST guardrail_intervened content_filtered",
    "retry": "network_error abort TIMEOUT MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL OTHER malformed_tool_use",
}


@pytest.mark.parametrize("remedy", FINISHES)
async def test_a_finish_reason_that_means_failure_is_one(fault_of, remedy):
    for reason in FINISHES[remedy].split():
        assert (reason, (await fault_of(events(delta(reason, content="Half")))).remedy) == (reason, remedy)


@pytest.mark.parametrize(
    "reason", ["function_call_filter: MALFORMED_FUNCTION_CALL", "Error: the upstream failed.", "context canceled"]
)
async def test_a_finish_reason_of_several_words_that_tells_of_a_passing_fault_is_retried(fault_of, reason):
    assert (await fault_of(events(delta(reason, content="Half")))).remedy == "retry"


async def test_other_words_for_a_normal_end_give_a_reply(ask):
    for reason in ("STOP", "eos", "eos_token", "end_turn", "stop_sequence", "COMPLETE", "tool_use", "normal"):
        assert (await ask(events(delta(reason, content="Whole")))).message.content == "Whole"


@pytest.mark.parametrize(("reason", "remedy"), [("model_context_window_exceeded", "trim"), ("stop", "retry")])
async def test_an_incomplete_response_is_judged_by_its_reason(fault_of, reason, remedy):
    body = {"status": "incomplete", "incomplete_details": {"reason": reason}, "output": []}
    assert (await fault_of(Raw(body), Model("m", "responses"))).remedy == remedy


@pytest.mark.parametrize(
    ("error", "wait"),
    [
        ({"message": "Rate limit reached. Please try again in 34.3s. Visit our site."}, 34.3),
        ({"message": "Too many tokens. Please try again in 1m26.5s."}, 86.5),
        ({"message": "Try again in 250ms"}, 0.25),
        ({"message": "You exceeded your current quota. Please retry in 55.9s."}, 55.9),
        ({"message": "Please retry after 6 seconds."}, 6),
        ({"message": "Please wait 1 hour and 2 minutes before retrying."}, 3720),
        ({"message": "Slow down", "details": [{"retryDelay": "55s"}]}, 55),
        ({"message": "Slow down", "headers": {"Retry-After": 9}}, 9),
        ({"message": "Try again in 90 days"}, 86_400),
        ({"message": "The limit is 60 in 1 minute. Try again in 5 more tries."}, None),
    ],
)
async def test_a_rate_limit_waits_as_long_as_it_says_however_it_arrives(fault_of, error, wait):
    error = error | {"code": "rate_limit_exceeded"}
    failed = events({"type": "response.failed", "response": {"error": error}})
    for reply, api in [(Raw({"error": error}, 429), "chat"), (events({"error": error}), "chat"), (failed, "responses")]:
        fault = await fault_of(reply, Model("m", api))
        assert (fault.remedy, fault.retry_after) == ("retry", wait)


def test_a_header_outranks_the_text_and_a_request_over_the_whole_allowance_is_trimmed():
    assert refused({"message": "Try again in 9s"}, 429, {"retry-after": "2"}, ()).fault.retry_after == 2
    error = {"code": "rate_limit_exceeded", "message": "Request too large for gpt-5 on tokens per min (TPM)."}
    assert {refused(error, status, {}, ()).fault.remedy for status in (200, 429)} == {"trim"}


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens must be at least 1, got -2119.",
        "Range of input length should be [1, 129024]",
        "Your input exceeds the context window of this model.",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "Invalid 'messages[2].content': string too long. Expected a string with maximum length 10485760.",
        "Invalid 'input': array too long.",
        "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
        "Input is too long for requested model.",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Input length 9000 exceeds the maximum allowed input length of 8192 tokens.",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "'max_tokens' is too large: 4000. The maximum context length is 8192 and your request has 5000 input tokens.",
        "the request exceeds the available context size, try increasing it",
        "Context size has been exceeded.",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "Trying to keep the first 9000 tokens. The model is loaded with context length of only 4096 tokens.",
        "prompt token count of 9000 exceeds the limit of 8192",
        "invalid params, context window exceeds limit",
        "Your request exceeded model token limit: 8192",
        "Prompt has 9000 tokens, but the configured context size is 8192 tokens",
        "Prompt contains 9000 tokens, too large for model with 8192 maximum context length",
        "Prompt too long",
        "Prompt exceeds max length",
        "Current length is 9000 while limit is 8192",
        "Input too long: 9000 input tokens, limit is 8192 for this model",
        "`inputs` tokens + `max_new_tokens` must be <= 8192.",
        "too many tokens: size limit exceeded by 900 tokens.",
        "Total tokens of image and text exceed max message tokens.",
        "litellm.ContextWindowExceededError: the provider refused",
    ],
)
def test_a_request_that_is_too_long_is_trimmed_in_any_wording(message):
    assert {refused({"message": message}, status, {}, ()).fault.remedy for status in (200, 400, 500)} == {"trim"}


@pytest.mark.parametrize(
    "error",
    [
        {"code": "string_above_max_length", "param": "user", "message": "Invalid 'user': string too long."},
        {"code": "string_above_max_length", "message": "Invalid 'tools[0].function.description': string too long."},
        {"code": "string_above_max_length", "param": "input[3].call_id", "message": "String too long."},
        {"code": "array_above_max_length", "param": "tools", "message": "Invalid 'tools': array too long."},
        {"message": "`max_tokens` must be at most 8192, as its maximum is less than the `context_window`"},
        {"message": "max_tokens=99999 cannot be greater than max_model_len=8192."},
        {"message": "max_tokens must be at least 1, got 0."},
        {"message": "Too many tokens, please wait before trying again."},
        {"message": "Too many tokens per day."},
        {"message": "Unknown parameter: 'context_length'."},
        {"message": "Invalid value for 'search_context_size'."},
        {"message": "context deadline exceeded"},
        {"detail": [{"msg": "Field required", "input": {"content": "Why is my prompt too long?"}}]},
    ],
)
def test_an_error_that_a_shorter_conversation_would_not_cure_trims_nothing(error):
    assert "trim" not in {refused(error, status, {}, ()).fault.remedy for status in (200, 400, 500)}


@pytest.fixture
def cost_of(ask, client_for):
    async def cost_of(url, name, **usage):
        reply = events(delta("stop", content="Hi") | {"usage": {"prompt_tokens": 1000, "completion_tokens": 0} | usage})
        return (await ask(reply, Model(name, "chat", client=client_for(url)))).usage.cost

    return cost_of


async def test_openrouters_charge_includes_what_the_provider_bills_to_ones_own_key(cost_of):
    at, upstream = ("https://openrouter.ai/api/v1", "openai/gpt-5-mini"), {"upstream_inference_cost": 0.5}
    assert await cost_of(*at, cost=0, is_byok=True, cost_details=upstream) == 0.5
    assert await cost_of(*at, cost=0.025, is_byok=True, cost_details=upstream) == 0.525
    assert await cost_of(*at, cost=0.5, is_byok=False, cost_details=upstream) == 0.5
    assert await cost_of(*at, cost=0, is_byok=True) == await cost_of(*at) > 0
    assert await cost_of(*at, cost=0) == 0
    assert await cost_of("http://gateway.internal", "alias", cost=0, is_byok=True, cost_details=upstream) == 0.5
    assert await cost_of(OPENAI, "gpt-5-mini", cost=7) < 1


async def test_cache_writes_cost_their_own_price(cost_of):
    at = "http://gateway.internal", "claude-sonnet-4-5"
    ordinary = await cost_of(*at)
    assert await cost_of(*at, prompt_tokens_details={"cache_write_tokens": 1000}) == pytest.approx(1.25 * ordinary)
    assert await cost_of(*at, cache_creation_input_tokens=1000) == pytest.approx(1.25 * ordinary)
    for_an_hour = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    assert await cost_of(*at, **for_an_hour) == pytest.approx(2 * ordinary)
    assert await cost_of(OPENAI, "gpt-5-mini", **for_an_hour) == await cost_of(OPENAI, "gpt-5-mini")


@pytest.fixture
def use_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return lambda address, name="HTTP_PROXY": monkeypatch.setenv(name, f"http://ann:hunter2@{address}")


@pytest.mark.parametrize("answer", [Raw("No route", 502), HttpError(403), Raw("<html>Sign in</html>")])
async def test_a_proxy_that_answers_in_the_models_place_is_named(fault_of, use_proxy, scripted, answer):
    with ScriptedModel([answer]) as proxy:
        use_proxy(address := proxy.url.split("/")[2])
        message = (await fault_of("unused")).message
    assert message.startswith(f"The request may have gone to the proxy at {address}, which HTTP_PROXY sets.")
    assert ("127.0.0.1 to NO_PROXY" in message, "hunter2" in message, scripted.requests) == (True, False, [])


@pytest.mark.parametrize("bypassed", [False, True])
async def test_a_proxy_that_is_down_is_named_unless_it_is_bypassed(fault_of, use_proxy, monkeypatch, bypassed):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        use_proxy(f"127.0.0.1:{unheard.getsockname()[1]}", "all_proxy")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if bypassed else "")
        assert ("which all_proxy sets" in (await fault_of(HttpError(500))).message) != bypassed
