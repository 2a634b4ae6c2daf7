"""Replies that are empty, or that begin with the model's reasoning."""

import pytest
from pydantic import BaseModel

from tests.models.conversations import answered
from tests.models.test_window import assert_prompts_are_what_was_sent, read
from threadline import Model, Window
from threadline.journal.records import Usage
from threadline.logic.programs.output import parse_output
from threadline.logic.thinking import AnswerStream, split_thought
from threadline.testing import Answer, call

ANSWERS = {
    "<think>\nIs 2 > 1?\n</think>\n\nYes.": "Yes.",
    "\n<think></think><think>Hm.</think> Yes, </think> ends it.": "Yes, </think> ends it.",
    "[THINK]Hm.[/THINK]Yes.": "Yes.",
    "<think>Hm.</think>": "",
    "<think>\nHm, and then": "",
    "<think>Hm.</think><": "<",
}
WHOLE = [
    "Models write <think>like this</think> first.",
    "<think> is a tag.",
    "<think> and </think> are tags.",
    "`<think>` opens it, and\n</think>\ncloses it.",
    "It ends so:\n```\n</think>\n```",
    "<thinker>Rodin</thinker>",
    "  [1, 2]",
    "<th",
]


@pytest.mark.parametrize(("text", "answer"), [*ANSWERS.items(), *zip(WHOLE, WHOLE, strict=True)])
def test_only_leading_reasoning_is_taken_out_wherever_the_chunks_end(text, answer):
    assert split_thought(text) == (text.removesuffix(answer), answer)
    for pieces in [list(text), *([text[:cut], text[cut:]] for cut in range(len(text)))]:
        shown = []
        stream = AnswerStream(shown.append)
        for piece in pieces:
            stream.write(piece)
        stream.end()
        assert "".join(shown) == answer


def test_the_answer_streams_as_soon_as_it_begins():
    shown = []
    stream = AnswerStream(shown.append)
    for piece in ("<thi", "nk>Hm.</th", "ink>\n", "Ye", "s"):
        stream.write(piece)
    assert shown == ["Ye", "s"]


def test_reasoning_whose_opening_tag_was_in_the_prompt_is_taken_out():
    assert split_thought("Is 2 > 1?\n</think>\n\nYes.")[1] == "Yes."


class Note(BaseModel):
    text: str


@pytest.mark.parametrize("before", ["", '<think>{"text": "no"}</think>\n', "Hm.</think>", "<thinking>Hm.</thinking>"])
@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```"])
def test_a_typed_answer_may_follow_reasoning_and_mention_its_tags(before, form):
    assert parse_output(Note, before + form.format('{"text": "<think>a</think>"}')).text == "<think>a</think>"


async def test_reasoning_is_recorded_beside_the_reply_and_never_streamed(ask, each_way, scripted):
    shown = []
    reply = await ask(Answer(["<th", "ink>Hm.</thi", "nk>\n", "Yes", "."]), each_way, on_text=shown.append)
    assert "".join(shown) == reply.message.content == "Yes."
    assert reply.message.native.data["thought"] == "<think>Hm.</think>\n"
    await ask("Hi", each_way, answered(reply.message))
    assert scripted.requests[1].messages[1]["content"] == "Yes."


async def test_reasoning_before_a_call_goes_back_to_the_same_model_only(ask, scripted):
    reply = await ask(["<think>Hm.</think>", call("look")], Model("one"))
    for name in ("one", "two"):
        await ask("Hi", Model(name), answered(reply.message))
    assert [sent.messages[1]["content"] for sent in scripted.requests[1:]] == ["<think>Hm.</think>", None]


on_one_api = pytest.mark.parametrize("api", ["chat"])


@on_one_api
async def test_an_empty_reply_is_asked_for_once_more_and_then_stands(agent, running, model):
    model.script = ["", "Hello.", "<think>Hm.</think>", " \n", "Still here."]
    async with running(agent(retry=1)) as session:
        assert [(await session.send(text)).reply.strip() for text in "abc"] == ["Hello.", "", "Still here."]
        assert [len(prompt.messages) for prompt in await session.prompts()] == [1, 1, 3, 3, 5]
    first, again, *_, last = ([message["content"] for message in sent.messages] for sent in model.requests)
    assert (first, again, last) == (["a"], ["a"], ["a", "Hello.", "b", "(no reply)", "c"])


@on_one_api
async def test_a_trim_after_an_empty_reply_keeps_the_result_that_it_should_have_answered(agent, running, model):
    model.script = [call("read", page=1), Answer("", usage=Usage(input_tokens=5000)), "Done."]
    async with running(agent(tools=[read], window=Window(tokens=1000))) as session:
        assert (await session.send("Read")).reply == "Done."
    assert model.requests[-1].messages[-1]["content"].startswith("page 1")


@on_one_api
@pytest.mark.parametrize("second", [f"<think>{'Hm. ' * 500}</think>The facts.", ""], ids=["reasoned", "empty"])
async def test_an_empty_summary_is_asked_for_once_more_and_its_reasoning_left_out(agent, running, model, second):
    model.script = ["Noted.", "", second, "Done."]
    async with running(agent(window=Window(tokens=1000, summarise=True))) as session:
        await session.send("word " * 500)
        assert (await session.send("more " * 400)).reply == "Done."
        await assert_prompts_are_what_was_sent(session, model.requests)
    assert model.requests[1].body == model.requests[2].body
    summary = ["Summary of the conversation so far:\nThe facts."] if second else []
    assert [message["content"] for message in model.requests[3].messages] == [*summary, "more " * 400]
