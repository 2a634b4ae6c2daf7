"""LangGraph's savers, opened so that they only read. Each module needs that saver's package."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Source:
    saver: BaseCheckpointSaver[Any]
    threads: Callable[[], Iterable[str]]
    fatal: tuple[type[Exception], ...] = ()  # errors that are about the server, and not about one thread
    reading: Callable[[], AbstractContextManager[object]] = nullcontext  # goes around the reads of one thread


class LatestOnly(BaseCheckpointSaver[str]):
    """Lists only what a resume would start from. A thread's whole past can be thousands of times as large."""

    def namespaces(self, thread: str) -> Iterable[str]:
        raise NotImplementedError

    def list(self, config: RunnableConfig | None, **_: Any) -> Iterator[CheckpointTuple]:
        assert config is not None
        thread = config["configurable"]["thread_id"]
        for namespace in self.namespaces(thread):
            if found := self.get_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": namespace}}):
                yield found


def strict_serializer() -> JsonPlusSerializer:
    """As with LANGGRAPH_STRICT_MSGPACK, which is read only once, when LangGraph is first imported."""
    return JsonPlusSerializer(allowed_msgpack_modules=None)
