"""Search 100,000 encrypted memories with a real embedding model, and time it.

The model runs in a virtual environment of its own: see embedding_server.py.
"""

import argparse
import asyncio
import itertools
import os
import random
import resource
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from threadline import Client
from threadline.edges.devserver.processes import LOOPBACK, Child, free_port, is_listening
from threadline.edges.store.cipher import SETTING
from threadline.edges.store.memories import Write

NAMESPACE = ("check",)
KEY = "dGhyZWFkbGluZSBjaGVja3MsIG5vdCBhIHNlY3JldCE="

# Each question avoids the telling words of its fact. Both were written by a model.
PLANTED = {
    "Has a severe peanut allergy.": "Which foods are dangerous for them?",
    "Uses a wheelchair and cannot climb stairs.": "Any accessibility needs?",
    "Speaks only Portuguese.": "What language should we reply in?",
    "Never wants to be phoned.": "Can we give them a call?",
    "Owns two golden retrievers.": "Do they have pets?",
    "Is expecting a baby in March.": "Is she pregnant?",
    "Works night shifts as a nurse.": "What is their job?",
    "Eats no meat, eggs or dairy.": "Are they vegan?",
    "Threatened to contact a lawyer.": "Is there a risk of legal action?",
    "Recently moved from Lyon to Berlin.": "Which city do they live in?",
}
VERBS = ("Bought", "Returned", "Reviewed", "Reordered", "Exchanged", "Reserved", "Asked about", "Was sent")
COLOURS = ("red", "blue", "green", "black", "white", "grey", "oak", "steel", "small", "large")
THINGS = ("kettle", "lamp", "desk", "chair", "rug", "mirror", "shelf", "toaster", "sofa", "clock", "vase", "fan")


def facts(count):
    """The rest are drawn from 9,600 sentences, which spares the model time. An exact search gains nothing by it."""
    chance = random.Random(1)
    yield from PLANTED
    for _ in range(count - len(PLANTED)):
        verb, colour, thing = map(chance.choice, (VERBS, COLOURS, THINGS))
        yield f"{verb} a {colour} {thing}, order {chance.randrange(10)}."


def fill(store, count):
    """With no vectors, as if written before the model was set. The first search embeds them."""
    numbered = itertools.islice(enumerate(facts(count)), store.memory.count(NAMESPACE), None)
    for number, fact in numbered:
        store.memory.write(Write("put", (*NAMESPACE, str(number // 100), str(number)), "note", fact))


async def timed(awaitable):
    began = time.perf_counter()
    return await awaitable, time.perf_counter() - began


async def measure(name, url):
    with closing(Client(store=url)) as client:
        memory = client.memory
        await memory.search((*NAMESPACE, "1"), "imports and connections")
        _, small = await timed(memory.search((*NAMESPACE, "0"), "anything"))
        _, first = await timed(memory.search(NAMESPACE, "anything"))
        ranks, seconds = [], []
        for fact, question in [*PLANTED.items()] * 3:
            found, took = await timed(memory.search(NAMESPACE, question))
            texts = [item.value for item in found]
            ranks.append(texts.index(fact) + 1 if fact in texts else None)
            seconds.append(took)
        _, common = await timed(memory.search(NAMESPACE, "a red kettle order"))
        puts = [(await timed(memory.put(("other",), "k", f"Fact {number}")))[1] for number in range(30)]
    ranks = ranks[: len(PLANTED)]
    print(
        f"{name}: first search {first:.2f} s, then median {statistics.median(seconds) * 1000:.0f} ms and slowest "
        f"{max(seconds) * 1000:.0f} ms; words that all memories have {common * 1000:.0f} ms; first search of 100 "
        f"memories {small * 1000:.0f} ms; put {statistics.median(puts) * 1000:.1f} ms\n  the planted fact came first "
        f"for {ranks.count(1)} of {len(ranks)} questions, and in the first ten for {len(ranks) - ranks.count(None)}",
        flush=True,
    )
    return len(ranks) - ranks.count(None)


async def check(url, count):
    with closing(Client(store=url)) as client:
        fill(client.store, count)
        _, took = await timed(client.memory.search(NAMESPACE, "anything"))
    print(f"{count:,} memories in {client.store.db.name}. Embedding what had no vector took {took:.0f} s.")
    by_meaning = await measure("By meaning", url)
    del os.environ["THREADLINE_EMBEDDING_MODEL"]
    by_words = await measure("By words", url)
    print(f"Peak memory of this process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB (Linux)")
    return by_meaning > by_words


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter of the model's virtual environment")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--store", help="the URL of a store for this check alone; a second run goes on from the first")
    arguments, port = parser.parse_args(), free_port()
    for name in [name for name in os.environ if name.startswith("THREADLINE_")]:
        del os.environ[name]
    os.environ[SETTING] = KEY
    os.environ["THREADLINE_EMBEDDING_MODEL"] = "all-MiniLM-L6-v2"
    os.environ["THREADLINE_EMBEDDING_BASE_URL"] = f"http://{LOOPBACK}:{port}/v1"
    with tempfile.TemporaryDirectory() as folder:
        command = [arguments.python, str(Path(__file__).with_name("embedding_server.py")), str(port)]
        server = Child(command, Path(folder) / "server.log")
        if not server.wait_until(lambda: is_listening(LOOPBACK, port), 600):
            sys.exit(f"The embedding server did not start:\n{server.output}")
        try:
            passed = asyncio.run(check(arguments.store or f"sqlite:///{folder}/store.db", arguments.count))
        finally:
            server.kill()
    sys.exit(0 if passed else "Search by meaning found no more than search by words.")


if __name__ == "__main__":
    main()
