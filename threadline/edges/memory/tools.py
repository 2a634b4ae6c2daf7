"""Tools that give an agent a memory."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from threadline.edges.memory.values import as_namespace
from threadline.errors import DefinitionError, Refused, ToolError, explain
from threadline.logic.programs.context import Context, Namespace
from threadline.logic.programs.options import Duration, optional_seconds
from threadline.logic.programs.tool import Tool, tool

_RECALLED = 10


def memory_tools(namespace: Namespace | Callable[[Context], Namespace], *, ttl: Duration | None = None) -> list[Tool]:
    """The tools `remember` and `recall`, which work in one namespace. The model can neither see nor choose it.

    Args:
        namespace: A tuple, or a function of the context, as in `lambda ctx: ("customer", ctx.context["customer"])`.
        ttl: How long a fact is kept.
    """
    seconds = optional_seconds("ttl", ttl)
    if not callable(namespace):
        try:
            as_namespace(namespace)
        except Refused as error:
            raise DefinitionError(str(error)) from None

    def scope(ctx: Context) -> tuple[str, ...]:
        try:
            return as_namespace(namespace(ctx) if callable(namespace) else namespace)
        except (LookupError, Refused) as error:
            raise ToolError(f"This session has no memory, since its namespace is unknown ({explain(error)}).") from None

    @tool
    async def remember(
        ctx: Context,
        key: Annotated[str, Field(description="A short name for the fact, such as contact_preference.")],
        fact: Annotated[str, Field(description="The fact, as a sentence that makes sense by itself.")],
    ) -> str:
        """Save a lasting fact for later conversations. Saving under the same key replaces the fact."""
        try:
            await ctx.memory.put(scope(ctx), key, fact, ttl=seconds)
        except Refused as error:
            raise ToolError(str(error)) from None
        return "Saved."

    @tool
    async def recall(
        ctx: Context,
        query: Annotated[str, Field(description="What to look for. Leave it empty for the latest facts.")] = "",
    ) -> list[dict[str, Any]]:
        """Find facts that were saved in earlier conversations, best match first. With no match, gives the latest."""
        found = await ctx.memory.search(scope(ctx), query, limit=_RECALLED)
        if query.strip() and not found:  # a model seldom guesses the words that a fact was saved in
            found = await ctx.memory.search(scope(ctx), limit=_RECALLED)
        return [{"key": item.key, "fact": item.value} for item in found]

    return [remember, recall]
