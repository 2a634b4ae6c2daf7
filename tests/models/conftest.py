import httpx2
import openai
import pytest

from threadline.edges.models import Models
from threadline.testing import ScriptedModel


@pytest.fixture(params=["chat", "responses"])
def api(request):
    return request.param


@pytest.fixture
def scripted(monkeypatch):
    """A scripted model of this test's own, which the default client points at."""
    with ScriptedModel() as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model


@pytest.fixture
async def models():
    made = Models()
    yield made
    await made.aclose()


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
