import os
from contextlib import ExitStack

import pytest

from tests.providers.servers import Anthropic, Bedrock, Gemini
from threadline import Model
from threadline.edges.models import Request


@pytest.fixture(scope="session")
def aws_descriptions():
    """Each boto3 session would otherwise parse the same files again."""
    from botocore.loaders import create_loader

    return create_loader()


@pytest.fixture
def apis(monkeypatch, tmp_path, aws_descriptions):
    """The three servers by provider. The environment has dummy credentials for them, and leads nowhere else."""
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))  # where the SDKs look for profiles
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setattr("botocore.session.create_loader", lambda _: aws_descriptions)
    with ExitStack() as stack:
        servers = [stack.enter_context(kind()) for kind in (Anthropic, Gemini, Bedrock)]
        for name, value in (pair for server in servers for pair in server.env.items()):
            monkeypatch.setenv(name, value)
        yield {server.provider: server for server in servers}


@pytest.fixture(params=["anthropic", "gemini", "bedrock"])
def api(request, apis):
    return apis[request.param]


@pytest.fixture
def ask(models):
    """One call to a server's model, with no Temporal server. Other options are the `Model`'s."""

    async def call(api, *messages, tools=(), output=None, on_text=None, name=None, **options):
        model = Model(name or api.model, **{"provider": api.provider, **options})
        return await models.call(Request(model, "Be brief.", messages, tools, output), on_text)

    return call
