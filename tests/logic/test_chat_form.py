"""An existing conversation in Chat Completions form is read whole, or refused."""

import pytest
from openai.types.chat import ChatCompletionMessage

from threadline.errors import Refused
from threadline.journal.records import Attachment, Call, Message
from threadline.logic.chat_form import read_conversation

PDF, PNG = "data:application/pdf;base64,JVBERi0=", "data:image/png;base64,iVBORw0KGgo="


def call(id, arguments="{}"):
    return {"id": id, "type": "function", "function": {"name": "find", "arguments": arguments}}


def calling(*ids):
    return {"role": "assistant", "content": None, "tool_calls": [call(id) for id in ids]}


def result(id, content="ok"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def file(**fields):
    return {"type": "file", "file": fields}


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def test_what_the_openai_package_dumps_is_read_without_its_instructions():
    asks = ChatCompletionMessage(role="assistant", tool_calls=[call("a", '{"n": 1}'), call("b")], reasoning_content="x")
    given = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Where is it?"},
        asks.model_dump(),
        result("b") | {"name": "find"},
        {"role": "developer", "content": "Be kind."},
        result("a", ""),
        ChatCompletionMessage(role="assistant", refusal="I can't say.", annotations=[]).model_dump(),
    ]
    calls = [Call(id="a", name="find", arguments='{"n": 1}'), Call(id="b", name="find", arguments="{}")]
    assert read_conversation(given) == [
        Message(role="user", content="Where is it?"),
        Message(role="assistant", tool_calls=calls),
        Message(role="tool", content="ok", tool_call_id="b"),
        Message(role="tool", tool_call_id="a"),
        Message(role="assistant", content="I can't say."),
    ]
    assert read_conversation([]) == read_conversation(given[:1]) == []


def test_parts_become_text_images_and_files():
    texts = [{"type": "text", "text": "One"}, {"type": "text", "text": "two \ud800"}]
    asked, _, answered = read_conversation(
        [
            user(*texts, image("https://x.test/a.png"), file(file_data=PDF), file(file_data="YQ==", filename="a.csv")),
            calling("a"),
            result("a", [image(PNG)]),
        ]
    )
    assert (asked.content, asked.images) == ("One\ntwo \ufffd", ["https://x.test/a.png"])
    assert asked.files == [
        Attachment(media_type="application/pdf", data="JVBERi0="),
        Attachment(media_type="text/csv", data="YQ==", name="a.csv"),
    ]
    assert answered.files == [Attachment(media_type="image/png", data="iVBORw0KGgo=")]


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        (["hello"], "message 1 .* not an object"),
        ([{"content": "x"}], "message 1 .* needs `role`"),
        ([{"role": "function", "name": "f", "content": "x"}], 'message 1 .* role is "function"'),
        ([{"role": "user", "contnet": "x"}], "message 1 .* no `content`"),
        ([{"role": "user", "content": {"text": "x"}}], "text or a list of parts"),
        ([{"role": "user", "content": "x", "name": "dana"}], "`name` would be lost"),
        ([{"role": "user", "content": "x", "images": [PNG]}], "`images` would be lost"),
        ([{"role": "user", "content": "x", "tool_calls": [call("a")]}], "message 1 has calls"),
        ([{"role": "assistant", "audio": {"id": "a"}}], "`audio` would be lost"),
        ([{"role": "assistant", "function_call": {"name": "f"}}], "`function_call` would be lost"),
        ([{"role": "assistant", "content": [image(PNG)]}], 'type "image_url"'),
        ([{"role": "assistant", "tool_calls": [{"id": "a", "type": "custom", "custom": {}}]}], "no `function`"),
        ([user({"type": "input_audio", "input_audio": {}})], 'type "input_audio"'),
        ([user({"type": "text", "text": None})], "needs `text`"),
        ([user(image("a.png"))], "https: or data: URL"),
        ([user(file(file_id="file-1"))], "Give the file as `file_data`"),
        ([user(file(file_data="YQ=="))], "type is unknown"),
        ([user(file(file_data="data:application/pdf;base64,%%"))], "not base64"),
        ([user(file(file_data="data:pdf;base64,YQ=="))], "not a media type"),
        ([calling("a"), result("a", [image("https://x.test/a.png")])], "message 2 .* data: URL"),
        ([calling("a", "a")], "`id` of its own"),
        ([calling("a", "b"), result("a")], "call b has no result, and message 1"),
        ([calling("a"), {"role": "user", "content": "x"}, result("a")], "message 2 breaks"),
        ([calling("a"), result("a"), result("a")], "message 3 breaks"),
        ([result("a")], "message 1 breaks"),
    ],
)
def test_what_would_be_misread_or_lost_is_refused_by_its_index(messages, problem):
    with pytest.raises(Refused, match=problem):
        read_conversation([{"role": "system", "content": "Be brief."}, *messages])


def test_anything_but_a_list_is_refused():
    with pytest.raises(Refused, match="not a dict"):
        read_conversation({"messages": []})
