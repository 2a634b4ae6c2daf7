"""Trimming on random conversations, with no server."""

from datetime import UTC, datetime

from hypothesis import given, settings, strategies as st

from threadline import Agent, Window
from threadline.journal import entries as e
from threadline.journal.records import Call, Message
from threadline.logic.engine import window
from threadline.logic.engine.draft import Draft
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.thread import estimate

BUDGET = 2000
sizes = st.one_of(st.integers(0, 600), st.integers(0, 30_000))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.one_of(sizes, st.lists(sizes, min_size=1, max_size=4)), max_size=25))
def test_any_conversation_comes_to_fit_with_its_request_and_no_result_apart_from_its_call(exchanges):
    draft = Draft(State(), Agent("a", model="m", window=Window(BUDGET)), datetime(2026, 1, 1, tzinfo=UTC), "run")
    draft.emit(e.Opened(session="s", program="a", kind="agent", trace_id="t"))
    thread = draft.state.threads[e.MAIN]
    thread.add(Message(role="user", content="request"))
    step = Step(e.Planned(step="s1", kind="model", name="model", thread=e.MAIN), None)
    for exchange in exchanges:
        if isinstance(exchange, int):
            thread.add(Message(role="assistant", content="ok"))
            thread.request = len(thread.messages)
            thread.add(Message(role="user", content="request" + "x" * exchange))
        else:
            calls = [Call(id=str(n), name="t", arguments="{}") for n in range(len(exchange))]
            thread.add(Message(role="assistant", tool_calls=calls))
            for made, size in zip(calls, exchange, strict=True):
                thread.add(Message(role="tool", tool_call_id=made.id, content="x" * size))
        written = len(draft.entries)
        for _ in range(4):
            window.fit(draft, step)
        assert len(draft.entries) - written <= 2

        visible = thread.visible()
        assert sum(map(estimate, visible)) <= BUDGET
        assert visible[0].content.startswith("request")
        assert visible[-1].content[:7] == thread.messages[-1].content[:7]
        assert [made.id for message in visible for made in message.tool_calls] == [
            message.tool_call_id for message in visible if message.role == "tool"
        ]
