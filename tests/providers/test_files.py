"""Files in each API's own form, and models that don't take them."""

import base64
import json
import random

import pytest
from openai.types.chat import ChatCompletionToolMessageParam, ChatCompletionUserMessageParam
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter

from tests.providers.servers import Fails, Says
from threadline import File, Model
from threadline.edges.models import ModelFailure, Request
from threadline.journal.records import Call, Message, ToolSpec
from threadline.logic.programs.files import attach
from threadline.testing import HttpError
from threadline.types import ProviderReply

PDF = File(b"%PDF-1.7 invoice", "application/pdf", "invoice.pdf")
PNG = File(b"\x89PNG chart!!", "image/png")
CSV = File(b"item,cost", "text/csv")
ZIP = File(b"PK archive!!", "application/zip")
TOOLS = [ToolSpec(name="get", description="Get.", parameters={"type": "object", "properties": {}})]


def conversation(*results):
    calls = [Call(id=f"c{n}", name="get", arguments="{}") for n in range(len(results))]
    answers = [
        Message(role="tool", content="Here.", tool_call_id=call.id, files=list(map(attach, files)))
        for call, files in zip(calls, results, strict=True)
    ]
    return [Message(role="user", content="Get them."), Message(role="assistant", tool_calls=calls), *answers]


def has(body, file):
    return any(code(file.data).decode() in json.dumps(body) for code in (base64.b64encode, base64.urlsafe_b64encode))


@pytest.fixture
def send(models, model, monkeypatch):
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    return lambda messages, api="chat": models.call(Request(Model("local", api=api), None, messages, TOOLS))


def fits(kind, value):
    """The `openai` package's types, whose iterables are checked only as they are read."""
    checked = TypeAdapter(kind).validate_python(value)
    return {key: item if isinstance(item, str) else list(item) for key, item in checked.items()} == value


async def test_chat_completions_gets_them_in_one_user_message_after_all_the_results(send, model):
    model.script = ["Read."]
    await send(conversation([PDF, CSV], [PNG, ZIP]))
    [request] = model.requests
    first, second, after = request.messages[2:]
    assert request.files == [PDF, PNG] and fits(ChatCompletionUserMessageParam, after)
    assert fits(ChatCompletionToolMessageParam, first) and first["content"].endswith("item,cost")
    assert "application/zip" in second["content"] and "is left out" in second["content"]


async def test_responses_gets_them_in_each_calls_output(send, model):
    model.script = ["Read."]
    await send(conversation([PDF], [PNG]), "responses")
    [request] = model.requests
    outputs = request.body["input"][3:]
    assert request.files == [PDF, PNG] and all(fits(FunctionCallOutput, output) for output in outputs)
    assert [[part["type"] for part in output["output"]] for output in outputs] == [
        ["input_text", "input_file"],
        ["input_text", "input_image"],
    ]


@pytest.mark.parametrize("api_name", ["chat", "responses"])
async def test_a_users_message_may_be_a_file_alone(send, model, api_name):
    model.script = ["Read."]
    await send([Message(role="user", files=[attach(File(PDF.data, PDF.media_type))])], api_name)
    assert model.requests[0].files == [File(PDF.data, PDF.media_type, "file.pdf")]


@pytest.mark.parametrize("tools", [TOOLS, []], ids=["with tools", "with none left"])
async def test_native_providers_get_the_types_that_they_take_and_a_note_for_others(api, ask, tools):
    api.script = [Says("Read.")]
    await ask(api, *conversation([PDF, CSV], [PNG, ZIP]), tools=tools)
    [body] = api.requests
    assert [has(body, file) for file in (PDF, PNG, CSV, ZIP)] == [True, True, False, False]
    assert "item,cost" in json.dumps(body) and "is left out" in json.dumps(body)


async def test_a_native_provider_that_refuses_a_file_is_asked_without_it(api, ask):
    api.script = lambda body: Fails(400, api.invalid, "The document has no pages.") if has(body, PDF) else Says("Ok.")
    assert (await ask(api, *conversation([PDF], [PNG]), tools=TOOLS)).message.content == "Ok."
    assert has(api.requests[-1], PNG) and not api.refusals


async def test_a_provider_of_ones_own_gets_attachments_and_text_files_as_text(models):
    class Own:
        name = "own"

        async def reply(self, request, on_text):
            self.last = request.messages[-1]
            return ProviderReply("Read.")

    await models.call(Request(Model("m", provider=(own := Own())), None, conversation([ZIP, CSV])))
    assert own.last.files == [attach(ZIP)] and own.last.content.endswith("item,cost")


@pytest.mark.parametrize(
    ("refusal", "taken"),
    [
        (HttpError(400, "Invalid value: 'file'. Supported values are: 'text' and 'image_url'."), [PNG]),
        (HttpError(400, "You uploaded an unsupported image."), [PDF]),
        (HttpError(500, "image input is not supported - hint: you may need to provide the mmproj"), []),
        (HttpError(400, "messages[4].content must be a string"), []),
    ],
)
async def test_only_refused_files_are_left_out_and_the_worker_remembers_them(send, model, caplog, refusal, taken):
    model.script = lambda request: "Read." if set(request.files) <= set(taken) else refusal
    await send(conversation([PDF], [PNG]))
    assert model.requests[-1].files == taken and "server refused it" in json.dumps(model.requests[-1].body)
    assert refusal.message in caplog.text
    model.requests.clear()
    await send(conversation([PDF], [PNG]))
    assert len(model.requests) == 1


async def test_of_too_many_files_the_oldest_are_left_out(send, model):
    images = [File(PNG.data + random.randbytes(8), "image/png") for _ in range(6)]
    model.script = lambda request: HttpError(400, "Too many images.") if len(request.files) > 5 else "Read."
    await send(conversation(images))
    assert model.requests[-1].files == images[3:]


@pytest.mark.parametrize("error", [HttpError(400, "Bad temperature."), HttpError(503, "The image servers are busy.")])
async def test_another_error_costs_no_file(send, model, error):
    model.script = [error]
    with pytest.raises(ModelFailure, match=error.message):
        await send(conversation([PNG]))
    assert len(model.requests) == 1
