from contextlib import asynccontextmanager

import httpx2
import openai
import pytest

from tests.models.conversations import HELLO
from threadline import Agent, Model, Retry
from threadline.edges.models import ModelFailure, Request
from threadline.testing import worker


@pytest.fixture(params=["chat", "responses"])
def api(request):
    return request.param


@pytest.fixture
def scripted(model, monkeypatch):
    """The scripted model, with the default client pointed at it and no Temporal server."""
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    return model


@pytest.fixture
def agent(api):
    """Makes an agent on the API under test, whose retries don't wait."""

    def make(name="helper", **options):
        return Agent(name, **{"model": "gpt-5.4-mini", "api": api, "retry": Retry(3, 0), **options})

    return make


@pytest.fixture
def running(env, sid):
    """`async with running(agent) as session:` with a worker in this process."""

    @asynccontextmanager
    async def run(program):
        async with worker(program) as client:
            yield client.session(sid, program)

    return run


@pytest.fixture
async def client_for(scripted):
    """Makes clients that believe in a provider's URL, while every request goes to the scripted model."""
    loopback = httpx2.URL(scripted.url)

    class ToLoopback(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            request.url = request.url.copy_with(scheme="http", host=loopback.host, port=loopback.port)
            return await super().handle_async_request(request)

    async with httpx2.AsyncClient(transport=ToLoopback(verify=False), trust_env=False) as http:
        yield lambda url: openai.AsyncOpenAI(base_url=url, api_key="test-key", http_client=http)


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def each_way(request, api):
    return Model("gpt-5.4-mini", api=api, stream=request.param)


@pytest.fixture
def ask(models, scripted):
    async def ask(reply, model=None, messages=(HELLO,), on_text=None, **fields):
        scripted.script = [reply]
        request = Request(model or Model("local"), fields.pop("instructions", None), messages, **fields)
        return await models.call(request, on_text)

    return ask


@pytest.fixture
def fault_of(ask):
    async def fault_of(*args, **kwargs):
        with pytest.raises(ModelFailure) as raised:
            await ask(*args, **kwargs)
        return raised.value.fault

    return fault_of
