"""A conversation that is written a piece at a time comes out as it would at once."""

import json
from datetime import date

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel

from threadline import Model
from threadline.edges.models import Request, chat, responses, written
from threadline.edges.models.profiles import Profile
from threadline.edges.models.written import Conversations, encoded
from threadline.journal.records import Attachment, Call, Message

PICTURE = Attachment(media_type="image/png", data="AAAA")

texts = st.sampled_from(["", " ", "Hello", 'é "\u2028😀'])
ids = st.sampled_from(["a", "b", "an id with spaces"])
calls = st.lists(st.builds(Call, id=ids, name=st.just("look"), arguments=st.sampled_from(["{}", "{"])), max_size=2)
messages = st.one_of(
    st.builds(Message, role=st.just("user"), content=texts),
    st.builds(Message, role=st.just("assistant"), content=texts, tool_calls=calls),
    st.builds(Message, role=st.just("tool"), content=texts, tool_call_id=ids, files=st.sampled_from([[], [PICTURE]])),
)
flags = ("distinct_ids", "reply_after_results", "reasoned_calls", "signed_calls")
profiles = st.builds(Profile, call_id=st.sampled_from([".+", r"\w+"]), **dict.fromkeys(flags, st.booleans()))


@pytest.mark.parametrize("api", [chat, responses])
@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(messages, min_size=8, max_size=12), st.lists(st.lists(messages, max_size=3)), profiles, st.data())
def test_whatever_is_added_or_edited_the_request_is_the_same(api, conversation, additions, profile, data):
    kept = Conversations()
    for number, added in enumerate([[], *additions]):
        conversation = conversation + added
        if data.draw(st.integers(0, 4)) == 0:
            conversation[data.draw(st.integers(0, len(conversation) - 1))] = data.draw(messages)
        profile = data.draw(profiles) if data.draw(st.integers(0, 6)) == 0 else profile
        request = Request(Model("m"), f"Rule {number}" if number % 2 else None, conversation)
        body, names = api.request_body(request, profile, kept)
        assert (body, names) == api.request_body(request, profile, Conversations())
        assert json.loads(encoded(body)) == body


def conversation(length, word="x"):
    return [Message(role=("user", "assistant")[number % 2], content=word * 1000) for number in range(length)]


def test_only_new_messages_are_written_and_the_oldest_conversation_makes_room(monkeypatch):
    seen, sent, kept = [], chat._sent, Conversations()
    monkeypatch.setattr(chat, "_sent", lambda message, *rest: seen.append(message) or sent(message, *rest))
    monkeypatch.setattr(written, "_MAX_BYTES", 50_000)

    def newly_written(messages):
        seen.clear()
        chat.request_body(Request(Model("m"), None, messages), Profile(), kept)
        return len(seen)

    first, second = conversation(12), conversation(10, "y")
    assert [newly_written(found) for found in (first[:10], first, first, second, first)] == [10, 2, 0, 10, 12]


def test_settings_are_written_as_the_openai_client_would():
    class Reasoning(BaseModel):
        effort: str = "high"
        summary: str | None = None

    body, _ = chat.request_body(Request(Model("m"), None, []), Profile(), Conversations())
    sent = json.loads(encoded(body | {"reasoning": Reasoning(effort="low"), "day": date(2030, 1, 2)}))
    assert (sent["messages"], sent["reasoning"], sent["day"]) == ([], {"effort": "low"}, "2030-01-02")
