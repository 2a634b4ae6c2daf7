"""A provider of the user's own, and what a worker checks when it starts."""

import asyncio
import subprocess
import sys

import pytest
from pydantic import SecretStr
from temporalio.worker import Worker

from tests.providers.servers import Says
from tests.providers.test_native import HELLO, fault_of
from tests.support import ROOT, entries
from threadline import Agent, Model, Retry, Threadline, tool
from threadline.errors import DefinitionError, SettingError
from threadline.testing import worker
from threadline.types import Call, Fault, ModelFailure, ProviderReply, Request, Usage


class Scripted:
    name, secrets = "acme", ["acme-secret-1"]

    def __init__(self, *script):
        self.script, self.requests = list(script), []

    async def reply(self, request, on_text):
        self.requests.append(request)
        if isinstance(reply := self.script.pop(0), Exception):
            raise reply
        return reply


async def test_an_agent_runs_on_a_provider_of_the_users_own(env, sid):
    @tool
    def double(number: int) -> int:
        """Double it."""
        return 2 * number

    provider = Scripted(
        ModelFailure(Fault(type="busy", message="Not now, acme-secret-1.", retry_after=0)),
        ProviderReply(calls=[Call(id="", name="double", arguments='{"number": 4}')], native={"signed": [1]}),
        OSError("The line is down."),
        ProviderReply("It is 8."),
    )
    agent = Agent("doubler", model=Model("acme-1", provider=provider), tools=[double], retry=Retry(2, 0))
    async with worker(agent) as client:
        session = client.session(sid, agent)
        assert (await session.send("Double 4")).reply == "It is 8."

    _, calling, result = provider.requests[-1].messages
    assert (calling.native.data, result.content, result.tool_call_id) == (
        {"signed": [1]},
        "8",
        calling.tool_calls[0].id,
    )
    assert [(entry.fault.provider, entry.fault.message) for entry in await entries(session, "faulted")] == [
        ("acme", "Not now, [key]."),
        ("acme", 'Provider "acme" failed: OSError: The line is down.'),
    ]


@pytest.mark.parametrize(
    ("name", "usage", "cost"),
    [
        ("acme-1", None, None),
        ("acme-1", Usage(input_tokens=10), None),
        ("acme-1", Usage(input_tokens=10, cost=0.0), 0.0),
        ("claude-haiku-4-5", Usage(input_tokens=100_000, cached_tokens=50_000), 0.055),
    ],
)
async def test_a_cost_that_a_provider_leaves_out_is_the_listed_one_or_unknown(models, name, usage, cost):
    model = Model(name, provider=Scripted(ProviderReply("Hi", usage=usage)))
    assert (await models.call(Request(model, None, [HELLO]))).usage.cost == cost
    if usage:
        model.provider.script = [ModelFailure(Fault(type="cut_off", message="Half.", usage=usage))]
        assert (await fault_of(models.call(Request(model, None, [HELLO])))).usage.cost == cost


@pytest.mark.parametrize("secrets", ["acme-secret-1", [None, "acme-secret-1"], {SecretStr("acme-secret-1")}])
async def test_a_providers_secrets_are_kept_out_in_whatever_form_it_lists_them(models, secrets):
    provider = Scripted(OSError("Bad acme-secret-1"))
    provider.secrets = secrets
    fault = await fault_of(models.call(Request(Model("acme-1", provider=provider), None, [HELLO])))
    assert fault.message.endswith("Bad [key]")


async def test_text_from_a_providers_thread_is_passed_on_in_the_event_loop(models):
    class Blocking:
        name = "acme"

        async def reply(self, request, on_text):
            await asyncio.to_thread(lambda: [on_text(piece) for piece in ("H", None, "i")])
            return ProviderReply("Hi")

    seen, request = [], Request(Model("acme-1", provider=Blocking()), None, [HELLO])
    await models.call(request, lambda piece: seen.append((piece, asyncio.get_running_loop())))
    assert seen == [(piece, asyncio.get_running_loop()) for piece in "Hi"]


async def test_tagged_reasoning_is_recorded_and_is_not_taken_for_the_providers_own_data(models):
    model = Model("acme-1", provider=Scripted(ProviderReply("<think>Hm.</think>Hi"), ProviderReply("Bye")))
    said = (await models.call(Request(model, None, [HELLO]))).message
    await models.call(Request(model, None, [HELLO, said, HELLO]))
    assert (said.content, said.native.data["thought"]) == ("Hi", "<think>Hm.</think>")
    assert model.provider.requests[-1].messages[1].native is None


@pytest.mark.parametrize(
    "reply",
    [
        *("Hi", None, ProviderReply(None), ProviderReply("Hi", calls=["pay"]), ProviderReply("Hi", window=-1)),
        *(
            ProviderReply("Hi", usage=usage)
            for usage in ({"cost": 1}, Usage(cost=float("nan")), Usage(input_tokens=-1))
        ),
    ],
)
async def test_a_reply_of_the_wrong_kind_names_the_provider_and_is_not_retried(models, reply):
    fault = await fault_of(models.call(Request(Model("acme-1", provider=Scripted(reply)), None, [HELLO])))
    assert fault.remedy == "none" and 'The reply of provider "acme"' in fault.message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"provider": "antropic"}, 'unknown provider "antropic". Use one of anthropic'),
        ({"provider": "anthropic", "api": "chat"}, "both `provider` and `api`"),
        ({"provider": Scripted(), "client": object()}, "Give the client to the provider"),
        ({"provider": Scripted}, "the class Scripted"),
        ({"provider": object()}, "async def reply"),
        *(({"per_second": rate}, "above zero") for rate in (0, -1, True, "5", float("nan"), float("inf"))),
    ],
)
def test_a_wrong_model_is_refused_by_name(options, words):
    with pytest.raises(DefinitionError, match=f'"claude-x".*{words}'):
        Model("claude-x", **options)


async def test_a_missing_extra_stops_the_worker(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    inner = Agent("inner", model="gpt-5.4-mini", fallback=Model("claude-x", provider="bedrock"))
    plugin = Threadline(Agent("outer", model="gpt-5.4-mini", tools=[inner]))
    with pytest.raises(SettingError, match=r'"claude-x".*bedrock.*pip install "\.\[providers\]"'):
        Worker(client.temporal, task_queue=client.task_queue, plugins=[plugin])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"temprature": 0}, "Did you mean `temperature`"),
        ({"google_thinking_config": {}}, "no setting `google_thinking_config`"),
        ({"max_retries": 3}, "retry="),
        ({"thinking": {"type": "enabled"}}, "anthropic_thinking"),
        ({"reasoning_effort": "lots"}, 'an effort such as "low"'),
        ({"tool_choice": {"type": "function", "function": {"name": "pay"}}}, "a list of tools' names"),
        ({"temperature": "0.2"}, "valid number"),
    ],
)
async def test_a_setting_that_would_be_ignored_or_refused_stops_the_worker(client, settings, words):
    plugin = Threadline(Agent("helper", model=Model("claude-x", provider="anthropic", settings=settings)))
    with pytest.raises(DefinitionError, match=f'"claude-x".*{words}'):
        await Worker(client.temporal, task_queue=client.task_queue, plugins=[plugin]).run()


IMPORTS = """
import asyncio, sys, threading
import threadline.cli, threadline.types
from threadline import Agent, Model, Threadline
from threadline.edges.models import Models
from threadline.edges.models.providers import require_installed
from threadline.types import Message, Provider, ProviderReply, Request

SDKS = {"pydantic_ai", "anthropic", "boto3", "botocore", "google.genai"}
model = Model("claude-haiku-4-5", provider="anthropic")
Threadline(Agent("helper", model=model)), require_installed(model)
print(SDKS & sys.modules.keys())

on_the_loop = []
def watch(event, arguments):
    if event == "import" and threading.current_thread() is threading.main_thread():
        on_the_loop.append(arguments[0])
sys.addaudithook(watch)
asyncio.run(Models().call(Request(model, None, [Message(role="user", content="Hello")])))
print([name for name in on_the_loop if name.split(".")[0] in SDKS])
"""


async def test_the_sdks_are_imported_only_when_used_and_never_on_the_event_loop(apis):
    apis["anthropic"].script = [Says("Hi")]
    run = [sys.executable, "-c", IMPORTS]
    done = await asyncio.to_thread(subprocess.run, run, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert done.stdout == "set()\n[]\n", done.stderr
