"""Calling a tool alone."""

import pytest
from pydantic import BaseModel

from threadline import Context, tool
from threadline.errors import DefinitionError, MemoryConflict, Refused
from threadline.testing import context


class Mood(BaseModel):
    angry: bool


@tool
def remember(note: str, ctx: Context) -> int:
    return ctx.wait(ctx.memory.put(["user", ctx.context["user"]], "note", note)).version


def test_a_tool_that_isnt_async_needs_no_loop():
    ctx = context(context={"user": "u1"})
    assert [remember("a", ctx), remember("b", ctx), remember("c", context(context={"user": "u1"}))] == [1, 2, 1]


async def test_memory_is_the_real_one():
    ctx = context(context={"user": "u1"}, session_id="ticket-1")
    remember("likes green tea", ctx)
    assert [(item.key, item.written_by) for item in await ctx.memory.search(["user"], "tea")] == [("note", "ticket-1")]
    with pytest.raises(MemoryConflict):
        await ctx.memory.put(["user", "u1"], "note", "other", if_version=0)


async def test_once_runs_the_function_and_checks_it_as_a_worker_would():
    ctx = context()
    assert await ctx.once("add", lambda a, b: a + b, 1, b=2) == 3
    with pytest.raises(DefinitionError, match="need a JSON form"):
        await ctx.once("use", id, object())


def test_llm_calls_the_model_from_any_loop(threadline_model):
    threadline_model.script = ["Calm.", '{"angry": true}']
    ctx = context()
    assert ctx.wait(ctx.llm("Mood?", model="gpt-5.4-mini")) == "Calm."
    assert ctx.wait(ctx.llm("Mood?", model="gpt-5.4-mini", output=Mood)) == Mood(angry=True)


def test_deps_are_given_as_they_are_and_the_context_as_json():
    pool = object()
    assert context(deps=pool).deps is pool
    assert context(context={"ids": (1, 2)}).context == {"ids": [1, 2]}
    with pytest.raises(DefinitionError, match="there are none"):
        _ = context().deps
    with pytest.raises(Refused, match="as `deps`"):
        context(context={"pool": pool})
