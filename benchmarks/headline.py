"""The README's figures, from the same readings as the page's."""

from statistics import median
from typing import Any

from benchmarks.measures import long, speed
from benchmarks.report import size
from benchmarks.systems import BARE, BATCHED, OURS, SYSTEMS, peers

NEEDS = {"speed", "long", "kill"}


def lines(readings: dict[str, Any]) -> str:
    def rate(ours: str, others: list[str], load: str) -> str:
        return f"{median(speed.against(readings['speed'], ours, others, load)[1]):.2f}x"

    def stored(system: str) -> str:
        return size(long.stored(readings["long"], system))

    everyone, loads, steps = peers(SYSTEMS), readings["speed"]["loads"], f"{readings['long']['long']:,} steps"
    recovery = max(seconds for kills in readings["kill"].values() for seconds in kills)
    return (
        f"- By default, with journal and trace on, one session runs at {rate(OURS, [BARE], 'one')} the speed of a bare "
        f"Temporal activity loop, and {rate(OURS, everyone, 'one')} that of the fastest peer. LangGraph and DBOS run "
        "in your process.\n"
        f"- With [`batch=True`](docs/batching.md), against the fastest peer: {rate(BATCHED, everyone, 'one')} on "
        f"{loads['one']}, {rate(BATCHED, everyone, 'many')} on {loads['many']}, and "
        f"{median(long.against_fastest(readings['long'])[1]):.2f}x on {steps}.\n"
        f"- {steps} of 2 kB store {stored(OURS)}. DBOS stores {stored('dbos')}, and LangGraph's SQLite saver "
        f"{stored('langgraph')}, or {stored('langgraph-delta')} with its `DeltaChannel`.\n"
        f"- After a SIGKILL, the next step starts on another worker within {recovery:.1f} s."
    )
