"""The systems that are compared. Each module has `running(home)`, which yields a function that does one job."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec

Run = Callable[[str, str], Awaitable[str | None]]  # from a session's id and a prompt to the model's last answer


@dataclass(frozen=True)
class System:
    module: str
    label: str
    needs: str  # a package that it imports
    on_temporal: bool
    whole_state: bool  # it saves the whole conversation again and again
    is_ours: bool = False  # so it has a journal and a trace to check

    def is_installed(self) -> bool:
        return find_spec(self.needs) is not None


OURS, BATCHED, BARE, AGENTS = "threadline", "batched", "bare", "agents"

SYSTEMS = {
    OURS: System("ours", "threadline, default", "threadline", on_temporal=True, whole_state=False, is_ours=True),
    BATCHED: System("ours_batched", "threadline, batched", "threadline", True, whole_state=False, is_ours=True),
    BARE: System("bare", "Bare Temporal loop", "temporalio", on_temporal=True, whole_state=True),
    AGENTS: System("openai_agents", "Temporal + OpenAI Agents", "temporalio.openai_agents", True, whole_state=True),
    "langgraph": System("lang_graph", "LangGraph", "langgraph", on_temporal=False, whole_state=True),
    "langgraph-delta": System("lang_graph_delta", "LangGraph, DeltaChannel", "langgraph", False, whole_state=False),
    "dbos": System("dbos_transact", "DBOS", "dbos", on_temporal=False, whole_state=False),
}

# One LangGraph graph, run in two ways. Only the measure `hosted` has these.
HOSTED, ALONE = "hosted", "alone"
PAIR = {
    HOSTED: System("conversation_hosted", "Hosted", "langchain_openai", True, whole_state=False, is_ours=True),
    ALONE: System("conversation_alone", "Its SQLite saver", "langgraph", on_temporal=False, whole_state=True),
}
# A map over as many numbers as a job has steps. Only the measure `fan_out` has these.
MAP, SEND = "map", "send"
MAPS = {
    MAP: System("map_batched", "threadline, batched", "threadline", True, whole_state=False, is_ours=True),
    SEND: System("map_send", "LangGraph's `Send`", "langgraph", on_temporal=False, whole_state=True),
}
EVERY = SYSTEMS | PAIR | MAPS


def peers(names: Iterable[str]) -> list[str]:
    return [name for name in names if not EVERY[name].is_ours]


def installed() -> list[str]:
    return [name for name, system in SYSTEMS.items() if system.is_installed()]
