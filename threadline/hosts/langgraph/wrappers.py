"""Where LangChain, LangGraph and threads are wrapped. Outside a hosted step, each wrapper only calls the original.

Their own hooks won't do: callbacks only observe, and middleware is bound when an agent is built.
`middleware.py` changes two more methods, once the application has loaded LangChain's agents.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from inspect import iscoroutinefunction
from threading import Thread
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import _runner
from langgraph.pregel._loop import PregelLoop

from threadline.errors import DefinitionError
from threadline.hosts.langgraph import children, model_calls, pools, supersteps, tasks, tool_calls

_WRAPPERS: list[tuple[Any, str, Callable[..., Any]]] = [
    (BaseChatModel, "generate", model_calls.generate),
    (BaseChatModel, "agenerate", model_calls.agenerate),
    (BaseChatModel, "stream", model_calls.stream),
    (BaseChatModel, "astream", model_calls.astream),
    (BaseChatModel, "_chat_model_stream_v3", model_calls.stream_events),
    (BaseChatModel, "_achat_model_stream_v3", model_calls.stream_events),
    (BaseTool, "run", tool_calls.run),
    (BaseTool, "arun", tool_calls.arun),
    (ToolNode, "_arun_one", tool_calls.arun_in_node),
    (PregelLoop, "__init__", supersteps.make_loop),
    (PregelLoop, "tick", supersteps.tick),
    (PregelLoop, "accept_push", children.accept_push),
    (ThreadPoolExecutor, "submit", pools.submit),
    (Thread, "start", pools.start),
    (_runner, "run_with_retry", tasks.run_task),
    (_runner, "arun_with_retry", tasks.run_task),
]


@cache
def install() -> None:
    if missing := [f"{owner.__name__}.{name}" for owner, name, _ in _WRAPPERS if not hasattr(owner, name)]:
        raise DefinitionError(
            f"This release of LangGraph or langchain-core has no {missing[0]}, which hosting needs. "
            "Install the versions in threadline's constraints.txt."
        )
    for owner, name, wrapper in _WRAPPERS:
        setattr(owner, name, _wrapped(getattr(owner, name), wrapper))


def _wrapped(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(original, *args, **kwargs)

    return wraps(original)(call_async if iscoroutinefunction(original) else call)
