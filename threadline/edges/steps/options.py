"""A worker's limits and waits. `Threadline` describes each."""

from dataclasses import dataclass

from threadline.logic.engine.draft import MAX_PARALLEL


@dataclass(frozen=True)
class Options:
    max_events: int = 2000
    recover_within: float = 5.0
    rollback_after: float = 30.0
    max_threads: int = 200
    max_parallel: int = MAX_PARALLEL
    rule_timeout: float = 30.0
    search_attributes: bool = False
    batching: bool = True  # False with no server, where there are no activities to share
    ordered: bool = True  # False under Worker Versioning, where Temporal decides which version gets a session
