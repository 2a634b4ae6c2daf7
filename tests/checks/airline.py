"""Run recorded airline conversations as sessions while workers are killed, and check what happened.

FOLDER holds conversations.jsonl and instructions.md, from the airline domain of tau-bench. The evidence
is what the model server, the tools and the collector saw for themselves, never the journal.
"""

import argparse
import asyncio
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from airline_app import TOOL_SECONDS, Conversation, Event, Log, read_conversations
from airline_forms import FORMS, Form

from threadline import connect
from threadline.errors import NoWorker
from threadline.testing import Answer, Collector, ModelRequest, ScriptedModel, Server, ToolCall, WorkerProcess
from threadline.testing.collector import ReceivedSpan
from threadline.testing.server import isolate

CLOSING = "(The recording ends here.)"
AT_ONCE = 10
ROOT = Path(__file__).resolve().parents[2]


def essentials(message: dict[str, Any]) -> tuple[Any, ...]:
    """All of a message but the `name` on a tool's result, which the API has since dropped."""
    return message["role"], message.get("content"), message.get("tool_calls"), message.get("tool_call_id")


class Replay:
    def __init__(self, folder: Path, log: Log, form: Form, sample: int | None = None) -> None:
        self.conversations = read_conversations(folder)
        if sample:
            changing = [each for each in self.conversations if any(call.writes for call in each.calls)]
            self.conversations = sorted(changing, key=lambda each: len(each.messages))[:sample]
        self.conversations = [replace(each, messages=form.ids(each.messages)) for each in self.conversations]
        self.log, self._form = log, form
        self.problems: list[str] = []
        self.counts: Counter[str] = Counter()
        self._instructions = form.instructions((folder / "instructions.md").read_text(encoding="utf-8"))
        self._by_opening = {each.messages[0]["content"]: each for each in self.conversations}

    def reply(self, request: ModelRequest) -> Answer:
        conversation, position = self._by_opening[request.messages[0]["content"]], len(request.messages)
        self.log.add(Event(conversation.session, "model", position))
        sent, recorded = request.messages, conversation.messages
        if request.instructions != self._instructions or position not in conversation.replies:
            self.problems.append(f"{conversation.session}: request {position} is not a recorded one")
        for index, (got, wanted) in enumerate(zip(sent, map(self._form.message, recorded), strict=False)):
            if essentials(got) != essentials(wanted):
                self.problems.append(f"{conversation.session}: message {index} is {got}, not {wanted}")
                break
        time.sleep(TOOL_SECONDS / 2)
        if position >= len(recorded):
            return Answer(CLOSING)
        calls = [ToolCall(**made["function"], id=made["id"]) for made in recorded[position].get("tool_calls") or []]
        return Answer(recorded[position]["content"] or "", calls)

    async def play(self, client: Any, conversation: Conversation) -> None:
        """Be the customer, and the person who decides the asks."""
        session = client.session(conversation.session, "airline")
        writes = (call for call in conversation.calls if call.writes)
        for message in conversation.messages:
            if message["role"] != "user":
                continue
            await session.send(message["content"], wait=False)
            while (view := await at_rest(session)).status == "waiting":
                [ask] = view.asks
                self.counts[ask.kind] += 1
                if ask.kind == "approval":
                    due = next(writes)
                    if (ask.tool, ask.arguments) != (due.name, due.arguments):
                        self.problems.append(f"{session.id}: asked about {ask}, not {due}")
                    self.log.add(Event(session.id, "approved", due.position))
                elif any((e.what, e.position) == ("did", due.position) for e in self.log.read(session.id)):
                    # A write was cut off. As a person would, look in the airline's own record.
                    await session.answer(ask.id, value=due.result, by="check", wait=False)
                    self.log.add(Event(session.id, "answered", due.position))
                    continue
                await session.approve(ask.id, by="check", wait=False)
            if view.status != "idle":
                self.problems.append(f"{session.id}: is {view.status}: {view.error}")
                return
        if view.reply != CLOSING:
            self.problems.append(f"{session.id}: ended on {view.reply!r}")

    async def kill_workers(self, workers: list[WorkerProcess], kills: int, seed: int) -> None:
        """Kill at a random moment in randomly chosen steps. A third of them are writes."""
        chance = random.Random(seed)
        steps = [(c.session, at) for c in self.conversations for at in c.replies + [x.position for x in c.calls]]
        writes = [(c.session, call.position) for c in self.conversations for call in c.calls if call.writes]
        chosen = chance.sample(writes, min(kills // 3, len(writes)))
        chosen += chance.sample([step for step in steps if step not in chosen], min(kills, len(steps)) - len(chosen))
        plan = {step: (chance.uniform(0, TOOL_SECONDS), chance.randrange(len(workers))) for step in chosen}
        locks = [asyncio.Lock() for _ in workers]

        async def kill(event: Event, delay: float, index: int) -> None:
            index = next((i for i, worker in enumerate(workers) if worker.pid == event.pid), index)
            await asyncio.sleep(delay)
            async with locks[index]:
                workers[index].kill()
                self.counts["kills"] += 1
                await asyncio.to_thread(workers[index].start)

        offset = 0
        async with asyncio.TaskGroup() as killings:
            while plan:
                events, offset = self.log.tail(offset)
                for event in events:
                    if event.what in ("model", "began") and (step := (event.session, event.position)) in plan:
                        killings.create_task(kill(event, *plan.pop(step)))
                await asyncio.sleep(0.01)


async def at_rest(session: Any) -> Any:
    while True:
        with suppress(NoWorker):  # both were killed, and are starting again
            return await session.wait()


def step_problems(conversation: Conversation, events: list[Event]) -> Iterator[str]:
    runs = [event.position for event in events if event.what in ("model", "began")]
    if runs != sorted(runs):
        yield f"a step ran after a later one had begun: {runs}"
    if set(runs) != {*conversation.replies, *(call.position for call in conversation.calls)}:
        yield f"the steps that ran are not the recorded ones: {runs}"
    for call in conversation.calls:
        story = [event.what for event in events if event.position == call.position]
        if call.writes and (story[:1] != ["approved"] or story.count("did") != 1):
            yield f"{call.name} at {call.position} must be approved and then done once, but: {story}"


def trace_problems(conversation: Conversation, events: list[Event], spans: list[ReceivedSpan]) -> Iterator[str]:
    ids = {span.span_id for span in spans}
    if len({span.trace_id for span in spans}) != 1 or sum(span.parent_id is None for span in spans) != 1:
        yield "it is not one trace with one root"
    if orphans := [span.name for span in spans if span.parent_id and span.parent_id not in ids]:
        yield f"spans lack their parents: {orphans}"
    names = dict.fromkeys(conversation.replies, "chat gpt-4o")
    names |= {call.position: f"execute_tool {call.name}" for call in conversation.calls}
    attempts = [span for span in spans if span.name.startswith(("chat ", "execute_tool "))]
    attempts.sort(key=lambda span: span.start)
    for position, name in sorted(names.items()):
        here = [event for event in events if event.position == position]
        runs = [event for event in here if event.what in ("model", "began")]
        failed = []
        while attempts and attempts[0].name == name and attempts[0].error is not None:
            failed.append(attempts.pop(0))
        if any(event.what == "answered" for event in here):
            finished = None  # a person gave the result
        elif attempts and attempts[0].name == name:
            finished = attempts.pop(0)
        else:
            yield f"{name} at {position} has no span"
            return
        if len(runs) > len(failed) + bool(finished):
            yield f"{name} at {position} ran {len(runs)} times, but only {len(failed)} attempts are errors"
        # Not by the span's end: a new worker's clock is behind by as long as its first task took to reach it.
        if finished and sum(run.at >= finished.start for run in runs) > 1:
            yield f"{name} at {position} ran again after it had finished"
    if attempts:
        yield f"spans of steps that the recording lacks: {[span.name for span in attempts]}"


async def check(options: argparse.Namespace, scratch: Path) -> list[str]:
    folder, home = options.folder.resolve(), (options.keep or scratch / "home").resolve()
    framework, kills, seed = options.framework, options.kills, options.seed
    replay = Replay(folder, Log(scratch / "events.jsonl"), FORMS[framework], options.sample)
    began = time.monotonic()
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    with (
        Server() as server,
        ScriptedModel(replay.reply, record=False) as model,
        Collector() as collector,
        ExitStack() as stack,
    ):
        isolate(server.address, home)
        env = {"AIRLINE_FOLDER": str(folder), "AIRLINE_LOG": str(scratch / "events.jsonl")}
        env |= {"AIRLINE_FRAMEWORK": framework, "PYTHONPATH": str(ROOT)}
        app = Path(__file__).with_name("airline_app.py")
        workers = [stack.enter_context(WorkerProcess(app, env | model.env | collector.env)) for _ in range(2)]
        client, slots = await connect(), asyncio.Semaphore(AT_ONCE)

        async def play(conversation: Conversation) -> None:
            async with slots, asyncio.timeout(600):
                await replay.play(client, conversation)
            replay.counts["sessions"] += 1
            if replay.counts["sessions"] % 10 == 0:
                print(f"{replay.counts['sessions']} sessions, {replay.counts['kills']} kills", file=sys.stderr)

        killer = asyncio.create_task(replay.kill_workers(workers, kills, seed))
        await asyncio.gather(*map(play, replay.conversations))
        if replay.problems:
            killer.cancel()
            return replay.problems
        await killer

        def in_traces() -> list[str]:
            return [
                f"{each.session}: {problem}"
                for each in replay.conversations
                for problem in trace_problems(each, logged[each.session], collector.session(each.session))
            ]

        logged = {each.session: replay.log.read(each.session) for each in replay.conversations}
        deadline = time.monotonic() + 90
        while (problems := in_traces()) and time.monotonic() < deadline:  # the last spans are on their way
            await asyncio.sleep(0.5)
    for each in replay.conversations:
        problems += [f"{each.session}: {problem}" for problem in step_problems(each, logged[each.session])]
    copies = {(span.span_id, span.data) for span in collector.spans}
    spans = {span.span_id: span for span in collector.spans}
    if len(copies) != len(spans):
        problems.append("a span was sent twice with different content")
    runs = Counter(event.what for events in logged.values() for event in events)
    cut = sum(span.error is not None for span in spans.values() if span.name.startswith(("chat ", "execute_")))
    replies = sum(len(each.replies) for each in replay.conversations)
    print(
        f"{len(replay.conversations)} sessions in {time.monotonic() - began:.0f} s, seed {seed}, {framework}\n"
        f"  model     {replies} calls, {runs['model']} requests\n"
        f"  tools     {sum(len(each.calls) for each in replay.conversations)} calls, {runs['began']} runs\n"
        f"  asks      {replay.counts['approval']} approvals, {replay.counts['unknown_outcome']} unknown\n"
        f"  SIGKILLs  {replay.counts['kills']}, which cut off {cut} attempts\n"
        f"  spans     {len(spans)} in {len({span.trace_id for span in spans.values()})} traces"
    )
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--framework", choices=FORMS, default="threadline", help="what the agent is written in")
    parser.add_argument("--sample", type=int, metavar="N", help="only the N shortest that change a booking")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=12, choices=range(101), metavar="0..100")
    parser.add_argument("--keep", type=Path, metavar="HOME", help="keep the store here, for THREADLINE_HOME")
    options = parser.parse_args()
    if not (options.folder / "conversations.jsonl").is_file():
        parser.error(f"{options.folder} has no conversations.jsonl")
    if options.sample is not None and options.sample < 1:
        parser.error("--sample must be at least 1")
    if options.keep and any(options.keep.glob("*")):
        parser.error(f"{options.keep} is not empty")
    with tempfile.TemporaryDirectory(prefix="threadline-airline-") as name:
        problems = asyncio.run(check(options, Path(name)))
    for problem in problems[:20]:
        print(problem[:1000], file=sys.stderr)
    if problems:
        sys.exit(f"Failed, with {len(problems)} problems.")
    print("Every check holds.")


if __name__ == "__main__":
    main()
