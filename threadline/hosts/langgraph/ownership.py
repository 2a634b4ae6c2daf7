"""Whether a stored thread can be a graph's. Graphs may share a saver, which doesn't say whose a thread is."""

from collections.abc import Collection, Iterator
from typing import Any
from uuid import UUID

from langgraph._internal._constants import ERROR, INTERRUPT, PULL, PUSH, TASKS
from langgraph.constants import START
from langgraph.pregel._algo import _uuid5_str, _xxhash_str

from threadline.hosts.langgraph.saver import Write
from threadline.journal.values import cut


def why_anothers(stored: dict[str, Any], nodes: Collection[str]) -> str | None:
    """`stored` is the thread's top namespace."""
    ran = {node for node in stored["checkpoint"]["versions_seen"] if not node.startswith("__")}
    due = {name.removeprefix("branch:to:") for name in stored["values"] if name.startswith("branch:to:")}
    if named := ran or due:
        listed = cut(", ".join(sorted(named)), 200)
        why = f"this one has none of the nodes it {'ran' if ran else 'began with'} ({listed})"
        return why if named.isdisjoint(nodes) else None
    stopped = {write.task for write in map(Write._make, stored["writes"]) if write.channel in (INTERRUPT, ERROR)}
    if stopped and stopped.isdisjoint(_first_tasks(stored, nodes)):
        return "it stopped in an @entrypoint or a first node that this one doesn't have"
    return None


def _first_tasks(stored: dict[str, Any], nodes: Collection[str]) -> Iterator[str]:
    """The ids that they would have. A first checkpoint has an @entrypoint's name only as a part of such a hash."""
    checkpoint, step = stored["checkpoint"], str(stored["metadata"]["step"] + 1)
    task_id = _xxhash_str if checkpoint["v"] > 1 else _uuid5_str
    ways = [(PULL, START), *((PUSH, str(place)) for place in range(len(stored["values"].get(TASKS, ()))))]
    for node in (START, *nodes):
        for way in ways:
            yield task_id(UUID(checkpoint["id"]).bytes, node, step, node, *way)
