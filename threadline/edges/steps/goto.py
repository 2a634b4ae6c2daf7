"""What is recorded of a step's `Goto`."""

import logging
from collections import Counter
from typing import Any

from threadline.journal.entries import BRANCH_END
from threadline.logic.programs.graph import Goto, Graph
from threadline.logic.programs.shape import Misfit

log = logging.getLogger("threadline")


def destinations(graph: Graph[Any], goto: Goto) -> list[str]:
    """The value of `Finished.goto`."""
    if goto.step is None:
        return []
    listed = [goto.step] if isinstance(goto.step, str) or callable(goto.step) else goto.step
    counts = Counter(name for step in listed for name in graph.names([step]))
    for name, count in counts.items():
        if name not in graph.steps:
            raise Misfit(f'it goes to "{name}", which is not a step of graph "{graph.name}"')
        if count > 1:
            log.warning(
                'A Goto in graph "%s" names "%s" %d times, and it runs once. To run it for each item, use `graph.map`.',
                *(graph.name, name, count),
            )
    return list(counts) or [BRANCH_END]
