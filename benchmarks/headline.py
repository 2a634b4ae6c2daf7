"""The README's figures, from the same readings as the page's."""

from typing import Any

from benchmarks.measures import long, speed
from benchmarks.report import size, spread
from benchmarks.systems import BARE, BATCHED, OURS, SYSTEMS, peers

NEEDS = {"speed", "long", "kill"}


def lines(readings: dict[str, Any]) -> str:
    def rate(ours: str, others: list[str], load: str) -> str:
        return spread(speed.against(readings["speed"], ours, others, load)[1], 2, "x")

    def stored(system: str) -> str:
        return size(long.stored(readings["long"], system))

    everyone, loads, steps = peers(SYSTEMS), readings["speed"]["loads"], f"{readings['long']['long']:,} steps"
    recoveries = [seconds for kills in readings["kill"].values() for seconds in kills]
    return (
        f"- By default, with journal and trace on, one session runs at {rate(OURS, [BARE], 'one')} the speed of a bare "
        f"Temporal activity loop, and {rate(OURS, everyone, 'one')} that of the fastest peer. LangGraph and DBOS run "
        "in your process.\n"
        f"- With [`batch=True`](docs/batching.md), against the fastest peer: {rate(BATCHED, everyone, 'one')} on "
        f"{loads['one']}, {rate(BATCHED, everyone, 'many')} on {loads['many']}, and "
        f"{spread(long.against_fastest(readings['long'])[1], 2, 'x')} on {steps}.\n"
        f"- {steps} of 2 kB store {stored(OURS)}. DBOS stores {stored('dbos')}, and LangGraph's SQLite saver "
        f"{stored('langgraph')}, or {stored('langgraph-delta')} with its `DeltaChannel`.\n"
        f"- After each of {len(recoveries)} SIGKILLs, the next step started on another worker within "
        f"{max(recoveries):.1f} s."
    )
