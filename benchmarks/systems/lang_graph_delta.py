"""The same graph with a `DeltaChannel` (in beta), which saves each write and only now and then the whole list."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel

from benchmarks.systems import lang_graph


def extended(log: list, writes: Sequence[list]) -> list:
    return [*log, *(item for write in writes for item in write)]


class State(TypedDict):
    log: Annotated[list, DeltaChannel(extended)]


running = partial(lang_graph.running, state=State)
