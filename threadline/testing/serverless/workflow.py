"""A session's workflow and its activities, in one process. Nothing here is lost or replayed, so little is left."""

import asyncio
import time
import uuid
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from threadline.edges import clock
from threadline.edges.steps import intake, messages as m
from threadline.edges.steps.deciding import Deciding
from threadline.edges.steps.hosting.link import Link
from threadline.edges.steps.hosting.run import attach
from threadline.edges.steps.recorder import Recorder, Run
from threadline.edges.steps.runner import Prepared, Runner
from threadline.edges.store.states import States
from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.logic.engine.draft import Code

T = TypeVar("T")


@dataclass
class Host:
    """What the sessions of one `local` share."""

    recorder: Recorder
    runner: Runner
    deciding: Deciding
    states: States
    spawn: Callable[[str, Coroutine[Any, Any, None]], "asyncio.Task[None]"]  # given the session's id
    on_failed: Callable[[], None]
    stopping: bool = False


@dataclass
class Attempt:
    label: str
    task: "asyncio.Task[None]"
    began: float = field(default_factory=time.monotonic)
    idempotent: bool | None = None  # set while its function runs, which is when it may be interrupted


class Workflow:
    def __init__(self, host: Host, run: Run) -> None:
        self._host, self._recorder, self.run = host, host.recorder, run
        self._plan = m.Plan(seq=0, hash="", status="running", checkpoints=[], attempts=[])
        self._turn = asyncio.Lock()  # so that plans are followed in the order that they were made
        self.attempts: dict[str, Attempt] = {}
        self.backs_off = False  # a step waits to be retried, which keeps the session from resting

    @property
    def wake(self) -> float | None:
        return self._plan.get("wake")

    async def signal(self, name: str, text: str) -> None:
        await self.advance(m.SignalFact(type="signal", name=name, text=text, key=uuid.uuid4().hex, at=clock.seconds()))

    async def advance(self, *facts: m.Fact) -> None:
        async with self._turn:
            request = m.AdvanceRequest(
                seq=self._plan["seq"],
                hash=self._plan["hash"],
                facts=list(facts),
                drained=True,
                hold=False,
                now=clock.seconds(),
                ours=True,
                result=False,
            )
            # A hosted step writes checkpoints while it runs.
            while (plan := await self._call(self._recorder.advance, self.run, request)).get("again"):
                request["seq"], request["hash"] = plan["seq"], plan["hash"]
            await self._follow(plan)

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        return await self._host.deciding.call(self.run.session, partial(function, *args))

    async def _follow(self, plan: m.Plan) -> None:
        backs_off = plan["status"] == "running" and "wake" in plan and await self._call(self._retries, plan["wake"])
        self._plan, self.backs_off = plan, backs_off
        if any(entry["type"] == "failed" for checkpoint in plan["checkpoints"] for entry in checkpoint["entries"]):
            self._host.on_failed()
        wanted = {attempt["id"]: attempt for attempt in plan["attempts"]}
        if dropped := {
            id: attempt.idempotent
            for id, attempt in self.attempts.items()
            if id not in wanted and attempt.idempotent is not None
        }:
            for id in await self._call(self._recorder.unwanted, self.run.session, dropped):
                if (attempt := self.attempts.get(id)) and attempt.idempotent is not None:
                    attempt.task.cancel()
        for id in wanted:
            if id not in self.attempts and not self._host.stopping:
                request = m.StepRequest(attempt=id, seq=plan["seq"], hash=plan["hash"])
                task = self._host.spawn(self.run.session, self._attempt(request))
                self.attempts[id] = Attempt(wanted[id]["label"], task)

    def _retries(self, wake: float) -> bool:
        """Whether a retry is still to come. One from before the plan's timer waits for room, and not for time."""
        with self._host.states.hold(self.run.session) as state:
            waiting = (step for step in state.in_order() if not step.traits.background)
            return any(step.retry_at and step.retry_at.timestamp() >= wake for step in waiting)

    async def _attempt(self, request: m.StepRequest) -> None:
        try:
            begin = partial(self._call, self._recorder.begin, self.run, request, self._prepare)
            while prepared := (await begin()).get(request["attempt"]):
                if await self._run(request, prepared):
                    return
        finally:
            del self.attempts[request["attempt"]]

    def _prepare(self, code: Code, entry: e.Attempted) -> Prepared:
        prepared = self._host.runner.prepare(code, entry)
        if not (entry.calls and callable(prepared.job)):
            return prepared
        message = (
            f'"{code.state.steps[entry.step].name}" is a Temporal {entry.calls}, and threadline.testing.local has no '
            "server to run it. Give the test a plain tool of that name, or use testing.Server and testing.worker."
        )
        return replace(prepared, job={"fault": Fault(type="no_server", message=message, remedy="deploy")}, blocks=False)

    async def _run(self, request: m.StepRequest, prepared: Prepared) -> bool:
        """False if it found no thread, or no turn at its model, and is to be offered again."""
        attempt, on_late = self.attempts[request["attempt"]], partial(self._late, request, prepared.trace_id)
        if all(wanted["id"] != request["attempt"] for wanted in self._plan["attempts"]):
            return True  # it was cancelled as it was being prepared
        attempt.idempotent = prepared.entry.idempotent
        link = Link(self._recorder, self.run, request, prepared.trace_id, on_late, partial(asyncio.sleep, 0))
        prepared = attach(prepared, self._host.runner, link)
        try:
            outcome = await self._host.runner.run(prepared, on_late)
        finally:
            attempt.idempotent = None
        if outcome is None:
            return False
        async with self._turn:
            if recorded := await self._call(self._recorder.finish, self.run, [outcome], request, prepared.trace_id):
                await self._follow(recorded.plan)
        if not recorded:  # a hosted step may have ended its own turn
            await self.advance()
        if not recorded and isinstance(outcome.end, e.Finished):
            await on_late(outcome.end)
        return True

    async def _late(self, request: m.StepRequest, trace_id: str, end: e.Finished) -> None:
        async def deliver() -> None:
            if await self._call(self._recorder.keep_late, self.run, end, request, trace_id):
                await self.signal(m.LATE, intake.late_signal(self._recorder.store, self.run.session, trace_id, end))

        await asyncio.wait([self._host.spawn(self.run.session, deliver())])
