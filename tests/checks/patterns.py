"""Measure `patterns`: what a second run costs, and how often drift is found in healthy and in changed data.

Run it from the repository's root: python -m tests.checks.patterns [cost|drift]
"""

import argparse
import asyncio
import random
import tempfile
import time

from tests.diagnosis.population import deploys_flagged, resumes_flagged
from tests.diagnosis.support import looping
from tests.tracing.journals import Journal
from threadline import Client
from threadline.diagnosis.patterns import find_patterns


def write(client: Client, numbers: range) -> None:
    """Sessions of a read and an approved refund, in seven checkpoints. One in a hundred also loops."""
    for number in numbers:
        journal = Journal(f"ticket-{number}", store=client.store)
        journal.signal("message", text="I was charged twice", after=number)
        journal.say("", "look_up").finish("look_up", value="paid").say("", "refund")
        journal.signal("approve", ask="a1", after=random.Random(number).uniform(1, 600))
        journal.finish("refund", value="done").say("Refunded.")
        if number % 100 == 0:
            looping(journal)


async def cost(sessions: int) -> None:
    async def timed(label: str) -> float:
        began = time.perf_counter()
        found = await find_patterns(client)
        print(f"{label:<22}{(seconds := time.perf_counter() - began):8.3f} s  {len(found)} findings")
        return seconds

    with tempfile.TemporaryDirectory() as folder:
        client = Client(store=f"sqlite:{folder}/threadline.db")
        write(client, range(sessions))
        first = await timed(f"{sessions} sessions")
        print(f"  {first / await timed('nothing new'):.0f} times less")
        write(client, range(sessions, sessions + 100))
        print(f"  {first / await timed('100 new sessions'):.0f} times less")
        client.close()


def drift() -> None:
    for before, after in ((20, 20), (140, 20), (100, 100)):
        print(f"healthy deploys, {before} and {after} sessions: {deploys_flagged(1000, before, after)} of 1000")
    print(f"healthy deploys, looked at 10 times up to 100 sessions: {deploys_flagged(300, 100, 100, looks=10)} of 300")
    for size in (20, 500):
        print(f"healthy legs after a resume, baseline of {size}: {resumes_flagged(200, size)} of 20000")
    for sessions in (20, 50, 100):
        found = deploys_flagged(100, sessions, sessions, weights=[1, 4, 2, 1, 8, 0.2])
        print(f"two tools swap shares, {sessions} sessions a side: {found} of 100")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cost", "drift"])
    parser.add_argument("--sessions", type=int, default=10_000)
    options = parser.parse_args()
    asyncio.run(cost(options.sessions)) if options.what == "cost" else drift()
