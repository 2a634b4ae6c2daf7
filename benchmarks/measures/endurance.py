"""One very long session, with an ask open and messages arriving while it continues as new again and again."""

import time
from typing import Any

from benchmarks import gauges
from benchmarks.lab import faults, laboratory, require, until
from benchmarks.programs import SHORT_RUNS
from benchmarks.report import Report, Verdict, size, table
from benchmarks.workload import prompt
from threadline.journal import entries as e

_ID = "endurance"


async def run(quick: bool, systems: list[str]) -> dict[str, Any]:
    steps, messages = (60, 4) if quick else (10_000, 100)
    texts = [f"Message {number}." for number in range(messages)]
    with laboratory() as lab:
        lab.start()
        if quick:
            lab.env[SHORT_RUNS] = "1"
        worker, client = lab.worker(), lab.client()
        session, began = client.session(_ID, "foreman"), time.monotonic()

        async def reach(checkpoint: int) -> None:
            def there() -> bool:
                head = client.store.head(_ID)
                return head.seq >= checkpoint or head.status != "running"

            await until(there, f"checkpoint {checkpoint}", 300, every=0.1)

        # The model calls a tool that needs approval and, beside it, an agent that does the long job.
        await session.send(f"Pay. {prompt(_ID, steps, 200)}", wait=False)
        for number, text in enumerate(texts, 1):
            await reach(number * steps // (messages + 1))
            await session.send(text, wait=False)
        view = await session.wait(600)
        require(view.status == "waiting" and not lab.ledger(), f"The session is {view.status}: {view.error}")
        view = await session.approve(view.asks[0].id)
        seconds, memory = time.monotonic() - began, gauges.resident_bytes(worker.pid)

        require(view.status == "idle" and lab.ledger() == [[_ID, "120"]], "The payment wasn't made exactly once.")
        pages = [page for page, _ in lab.seen("calls")[_ID]]
        require(
            list(dict.fromkeys(pages)) == list(range(steps // 2 + 1)), "The model wasn't shown every page in order."
        )
        answers = [message["content"] for message in view.state["messages"] if message["role"] == "assistant"]
        require(answers[-messages:] == [f"Noted: {text}" for text in texts], "A message was lost, or out of order.")

        journal = await session.checkpoints()

        def holding(kind: type) -> list[int]:
            return [at for at, found in enumerate(journal) for entry in found.entries if isinstance(entry, kind)]

        (asked,), (decided,) = holding(e.Asked), holding(e.Decided)
        history = await gauges.history(client.temporal, _ID)
        readings = {
            "steps": len(holding(e.Finished)),
            "seconds": seconds,
            "runs": history.runs,
            "runs_with_ask": len({found.run for found in journal[asked : decided + 1]}),
            "messages": messages,
            "runs_with_messages": len({journal[at].run for at in holding(e.Received)}),
            "spans": await lab.whole_traces(client, [_ID]),
            "faults": faults(client, [_ID]),
            "history_bytes": history.bytes,
            "store_bytes": gauges.database_bytes(lab.home),
            "memory": memory,
        }
        require(readings["spans"] > readings["steps"] > steps, "A step is missing from the journal or the trace.")
        return readings


def report(readings: dict[str, Any]) -> Report:
    steps, runs, spans = (f"{readings[name]:,}" for name in ("steps", "runs", "spans"))
    crossed = min(readings["runs_with_ask"], readings["runs_with_messages"]) > 1
    measure = f"{steps} steps, with messages and an open ask crossing continue-as-new"
    rows = [
        ("Steps", f"{steps} in {readings['seconds']:.0f} s"),
        ("Workflow runs", f"{runs}; the ask was open in {readings['runs_with_ask']}"),
        ("Messages", f"{readings['messages']}, taken in by {readings['runs_with_messages']} runs, answered in order"),
        ("Spans at the collector", f"{spans}, in one trace; none missing or orphaned"),
        ("Attempts that failed or were taken for lost", readings["faults"]),
        ("History and store", f"{size(readings['history_bytes'])} and {size(readings['store_bytes'])}"),
        ("Worker memory at the end", size(readings["memory"])),
    ]
    return Report(
        [Verdict(measure, "one trace, nothing dropped", f"{runs} runs, one trace of {spans} spans", crossed)],
        table(("", "found"), rows),
    )
