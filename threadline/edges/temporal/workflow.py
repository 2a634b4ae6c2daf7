"""The session workflow. It runs no user code: it gathers facts, and carries out the plans that come back.

Running sessions replay this code. Any change to the commands that it issues needs `workflow.patched`.
"""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy, SearchAttributeKey, VersioningBehavior
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError, TimeoutType

from threadline.edges.steps import messages as m
from threadline.edges.temporal import facts
from threadline.edges.temporal.calls import Calls
from threadline.edges.temporal.starts import caller_of, read_start, unregistered_type

_ONCE = RetryPolicy(maximum_attempts=1)  # retries are the journal's business, so that each attempt is in it
_LOCAL_TIMEOUT = timedelta(minutes=5)
_IDLE_SECONDS = 7 * 24 * 3600  # then the workflow closes, and the next message starts a new run
_YEAR = 365 * 24 * 3600
_MAX_HISTORY_BYTES = 8 * 1024 * 1024
_ROOM_EVENTS, _ROOM_BYTES = 10_000, 24 * 1024 * 1024  # up to here, work goes on beside a slow attempt
_TASK_BYTES = 1536 * 1024  # of checkpoints in one workflow task. Temporal ends a workflow whose task passes 4 MB.

_MEMO_KEYS = (m.WAITING_FOR, m.STOPPED, m.HANDED_BACK, m.STORE_AWAY)
_STATUS = SearchAttributeKey.for_keyword(m.STATUS_ATTRIBUTE)

_End = Literal["close", "continue as new"]


@workflow.defn(dynamic=True, sandboxed=False)  # dynamic, so that the workflow type is the program's name
class SessionWorkflow:
    def __init__(self) -> None:
        self._plan = m.Plan(seq=0, hash="", status="running", checkpoints=[], attempts=[])
        self._inbox: list[m.Fact] = []
        self._arrived: list[tuple[str, m.Plan]] = []  # each with the attempt that gave it
        self._reported: dict[str, m.Plan] = {}  # by attempt, until a plan shows that the attempt has ended
        self._attempts: dict[str, asyncio.Task[None]] = {}
        self._calls = Calls()
        self._first_seq = 0  # the checkpoint that this run began at
        self._stale = True  # the store may know more than `_plan`
        self._signals = 0
        self._clock = 0.0  # when the last timer was due
        self._max_events = 2000
        self._memo: dict[str, str] = {}
        self._failures = 0  # of `advance`, in a row
        self._started_by_client = False  # or by a calling workflow, as opposed to by hand or by a schedule
        self._once = False  # a calling workflow waits for the result of one turn
        self._raises = False  # and it is to hear of a failure
        self._caller: str | None = None  # the key of its signal
        self._cancelled = False  # through Temporal
        self._holding = False  # history is full, so attempts should wait for the next run
        self._store = ""  # its id
        self._follows = False  # its input says how the history of earlier runs ends
        self._task_bytes = 0
        self._lists = False  # it keeps the search attribute
        self._listed_as: str | None = None

    @workflow.signal(dynamic=True)
    def receive(self, name: str, arguments: Sequence[RawValue]) -> None:
        self._signals += 1
        if name == m.CATCH_UP:
            self._stale = True
            return
        text = arguments[0].payload.data.decode(errors="replace") if arguments else ""
        # A reset keeps the original run's id and delivers signals again in order, so the key is the same.
        key = f"{workflow.info().original_execution_run_id}:{self._signals}"
        self._inbox.append(
            m.SignalFact(type="signal", name=name, text=text, key=key, at=workflow.time(), number=self._signals)
        )

    @workflow.query(name=m.LAST_CHECKPOINT)
    def last_checkpoint(self) -> int:
        return self._plan["seq"]

    @workflow.run
    async def run(self, arguments: Sequence[RawValue]) -> Any:
        self._begin(arguments)
        serving = asyncio.create_task(self._serve())
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:  # the worker is dropping this run from its cache
                raise
            self._cancelled = True
            key = f"{workflow.info().original_execution_run_id}:cancel"
            self._inbox.append(m.SignalFact(type="signal", name="cancel", text="", key=key, at=workflow.time()))
            await serving
        if serving.result() == "continue as new":
            self._list_as(None)  # or the session would be listed once for each of its runs
            workflow.continue_as_new(self._next_start())
        if self._cancelled:
            raise asyncio.CancelledError
        result = self._plan.get("result", {"status": self._plan["status"]})
        if result["status"] == "failed":
            message = f'Session "{workflow.info().workflow_id}" has failed. {self._plan.get("error", "")}'
            raise ApplicationError(message, type=m.SESSION_FAILED, non_retryable=True)
        return result

    def _begin(self, arguments: Sequence[RawValue]) -> None:
        start, self._started_by_client = read_start(arguments)
        if start is None:
            return
        _require_known(start["threadline"])
        self._once, self._raises = start.get("once", False), start.get("raises", False)
        self._caller = caller_of(start)
        self._memo = {key: text for key, text in workflow.memo().items() if key in _MEMO_KEYS}
        self._plan["seq"], self._plan["hash"] = start.get("seq", 0), start.get("hash", "")
        self._first_seq, self._calls.children = self._plan["seq"], start.get("children", {})
        self._inbox[:0] = start.get("inbox", [])
        info, self._store = workflow.info(), start.get("store", "")
        was_reset = info.original_execution_run_id != info.run_id
        self._follows = ("hash" in start or start.get("new", False)) and not was_reset

    def _next_start(self) -> m.Start:
        carried = [facts.unnumbered(fact) for fact in self._inbox]
        carried += [facts.unstarted(attempt) for attempt in self._not_begun() if not attempt.get("adopted")]
        once = self._once or self._cancelled  # the next run hasn't been cancelled, and must still close after the undos
        start = m.Start(threadline=1, seq=self._plan["seq"], hash=self._plan["hash"], inbox=carried, once=once)
        if self._store:
            start["store"] = self._store
        if self._raises:
            start["raises"] = True
        if self._caller:
            start["caller"] = self._caller
        if self._calls.children:
            start["children"] = self._calls.children
        return start

    def _not_begun(self) -> list[m.Attempt]:
        return [attempt for attempt in self._plan["attempts"] if attempt["id"] not in self._attempts]

    async def _serve(self) -> _End:
        end = None
        while end is None:
            self._adopt_arrivals()
            end = await (self._offer_facts() if self._inbox or self._stale else self._follow_plan())
        return end

    async def _offer_facts(self) -> _End | None:
        """Get the next plan. While no worker can give one, keep the facts and back off."""
        if await self._advance():
            self._failures = 0
            await self._end_large_task()
            return None
        self._failures += 1
        if self._history_full() and self._can_continue_now():
            return "continue as new"
        await workflow.sleep(min(0.1 * 2 ** min(self._failures, 10), 10), summary="wait for the store")
        return None

    async def _end_large_task(self) -> None:
        if self._task_bytes > _TASK_BYTES:
            self._task_bytes = 0
            await workflow.sleep(0.001, summary="end a large workflow task")

    async def _follow_plan(self) -> _End | None:
        """Start and cancel attempts, then end the run or wait for something to happen."""
        if self._offer_orphans():
            return None
        self._carry_out()
        if await self._calls.cancel_unwanted(self._plan["attempts"]):
            return None
        for attempt in self._not_begun():
            await self._begin_call(attempt)
            return None
        status, working = self._plan["status"], bool(self._plan["attempts"])
        at_rest = status in m.AT_REST and not working
        gives_up = status == "failed" and self._raises and not working
        if (at_rest or gives_up) and self._once and "result" not in self._plan:
            self._stale = True  # only `advance` gives the result
            return None
        if (at_rest and (self._once or status == "done")) or (self._is_closing() and not working) or gives_up:
            return "close"
        if self._history_full() and (not working or self._only_children_run()):
            return "continue as new"
        return None if await self._wait(at_rest) else "close"

    def _is_closing(self) -> bool:
        return self._cancelled and not self._plan.get("undoing")

    def _only_children_run(self) -> bool:
        """They outlive the run. But one that has done nothing except adopt them would continue as new for ever."""
        return self._plan["seq"] > self._first_seq and all("child" in attempt for attempt in self._plan["attempts"])

    def _offer_orphans(self) -> bool:
        """An activity that has ended is still in the plan: its store had gone back, or it left a batch unfinished."""
        reported, self._reported = self._reported, {}
        orphans = [attempt for attempt in self._plan["attempts"] if attempt["id"] in reported]
        if not orphans or not workflow.patched("mend-split-journal"):
            return False
        self._inbox += [fact for attempt in orphans for fact in facts.orphaned(attempt, reported[attempt["id"]])]
        return True

    def _has_room(self) -> bool:
        info = workflow.info()
        return info.get_current_history_length() < _ROOM_EVENTS and info.get_current_history_size() < _ROOM_BYTES

    def _history_full(self) -> bool:
        info = workflow.info()
        self._holding = self._holding or (
            info.get_current_history_length() > self._max_events
            or info.get_current_history_size() > _MAX_HISTORY_BYTES
            or info.is_continue_as_new_suggested()
        )
        return self._holding and not self._is_closing()

    def _can_continue_now(self) -> bool:
        """Whether a new run could take over now, with the inbox as its input."""
        small = facts.fit_an_input(self._inbox)
        quiet = all(task.done() or id in self._calls.children for id, task in self._attempts.items())
        return small and not self._arrived and quiet

    async def _wait(self, at_rest: bool) -> bool:
        """Wait for a fact or the plan's timer. Returns False if the session has been idle for long."""
        wake, waiting = self._plan.get("wake"), self._plan.get("waiting_for")
        if not (self._inbox or self._arrived or self._stale):
            self._task_bytes = 0  # the task ends here
        seconds: float | None
        if wake:
            seconds, summary = max(wake - workflow.time(), 0.001), "retry"
        elif waiting:  # only so that the timeline in the Temporal UI shows the wait
            seconds, summary = _YEAR, ""
        else:
            seconds, summary = _IDLE_SECONDS if at_rest else None, "close when idle"
        with suppress(asyncio.TimeoutError):
            await workflow.wait_condition(
                lambda: bool(self._inbox or self._arrived or self._stale),
                timeout=seconds,
                timeout_summary=f"waiting for {waiting[:120]}" if waiting else summary,
            )
            return True
        self._clock, self._stale = wake or 0.0, True
        return not at_rest or wake is not None or bool(self._inbox)

    def _adopt_arrivals(self) -> None:
        arrived, self._arrived = sorted(self._arrived, key=lambda item: item[1]["seq"]), []
        for attempt, plan in arrived:
            _require_known(plan.get("threadline", 1))
            if plan["checkpoints"]:
                self._reported[attempt] = plan
            if plan["seq"] == self._plan["seq"] + max(len(plan["checkpoints"]), 1) and self._leads_to(plan):
                self._plan = plan
            elif plan["seq"] > self._plan["seq"]:  # one before it is late or lost, and history must get that too
                self._stale = True

    def _leads_to(self, plan: m.Plan) -> bool:
        linked = all(item["parent_hash"] == self._plan["hash"] for item in plan["checkpoints"][:1])
        return linked or not workflow.patched("mend-split-journal")

    async def _advance(self) -> bool:
        batch, self._stale = facts.batch(self._inbox), False
        request = m.AdvanceRequest(
            seq=self._plan["seq"],
            hash=self._plan["hash"],
            facts=batch,
            drained=len(batch) == len(self._inbox),
            hold=self._history_full(),
            now=max(workflow.time(), self._clock),
            ours=self._started_by_client,
            result=self._once,
            room=self._has_room(),
            follows=self._follows,
        )
        if self._store:
            request["store"] = self._store
        if self._caller:
            request["caller"] = self._caller
        if self._raises and not self._started_by_client:
            request["scheduled"] = True
        try:
            plan: m.Plan = await workflow.execute_local_activity(
                m.ADVANCE, request, start_to_close_timeout=_LOCAL_TIMEOUT, retry_policy=_ONCE
            )
        except (ActivityError, ApplicationError, TimeoutError) as error:
            cause = error.cause if isinstance(error, ActivityError) else error
            key = m.STOPPED if isinstance(cause, ApplicationError) and cause.non_retryable else m.WAITING_FOR
            if isinstance(cause, ApplicationError) and cause.type == m.HANDED_BACK:
                key, self._failures = m.HANDED_BACK, 0  # the next try may well reach the right worker
            away = isinstance(cause, ApplicationError) and cause.type == "StoreUnavailable"
            self._show(getattr(cause, "message", "the worker"), key, *([m.STORE_AWAY] if away else []))
            if key != m.HANDED_BACK:
                self._lists = self._lists or (isinstance(cause, ApplicationError) and m.LISTED in cause.details)
                self._list_as(m.HELD_UP)
            self._stale = True
            return False
        _require_known(plan.get("threadline", 1))
        if plan.get("foreign"):
            raise unregistered_type()
        if "refused" in plan and self._once:
            raise ApplicationError(plan["refused"], type="Refused", non_retryable=True)
        del self._inbox[: plan.get("consumed", 0)]
        self._plan, self._max_events = plan, plan.get("most_events", self._max_events)
        self._store, self._task_bytes = plan.get("store", self._store), self._task_bytes + plan.get("bytes", 0)
        self._stale = self._stale or plan.get("again", False)
        self._lists = plan.get("listed", False)
        self._calls.note_adopted(self._not_begun())
        return True

    def _carry_out(self) -> None:
        wanted = {attempt["id"]: attempt for attempt in self._plan["attempts"]}
        for id in [id for id in self._attempts if id not in wanted]:
            task = self._attempts.pop(id)
            if id not in self._calls.children:  # a child is cancelled by its id, and may return all the same
                task.cancel()
        for id, attempt in wanted.items():
            if id not in self._attempts and "calls" not in attempt:
                self._attempts[id] = asyncio.create_task(self._run(attempt))
        self._show(self._plan.get("waiting_for"), m.WAITING_FOR)
        self._list_as(self._plan["status"] if self._plan["status"] in m.LISTED_STATUSES else None)

    async def _begin_call(self, attempt: m.Attempt) -> None:
        """One at a time, as with `advance`, so that a replay can't see local activities end in another order."""

        async def report(end: Awaitable[m.Fact]) -> None:
            fact = await end
            if "unstarted_in" in fact:
                self._take_back(attempt)
            else:
                self._inbox.append(fact)

        def follow(end: Awaitable[m.Fact]) -> None:
            self._attempts[attempt["id"]] = asyncio.create_task(report(end))

        if attempt.get("adopted"):
            return follow(self._calls.adopt(attempt))
        try:
            result: m.StepResult = await workflow.execute_local_activity(
                m.PREPARE_CALL, self._request(attempt), start_to_close_timeout=_LOCAL_TIMEOUT, retry_policy=_ONCE
            )
        except (ActivityError, ApplicationError, TimeoutError) as error:
            return self._inbox.append(facts.lost(attempt, f"could not prepare the call ({error.cause or error})"))
        if "call" in result:
            follow(await self._calls.start(attempt, result["call"]))
            self._task_bytes += 2 * sum(map(len, result["call"]["arguments"]))
            await self._end_large_task()
        elif "fact" in result:
            self._inbox.append(result["fact"])
        elif result and self._history_full():
            self._inbox.append(facts.unstarted(attempt))
        else:
            self._stale = True
        return None

    def _request(self, attempt: m.Attempt) -> m.StepRequest:
        request = m.StepRequest(attempt=attempt["id"], seq=self._plan["seq"], hash=self._plan["hash"])
        if self._store:
            request["store"] = self._store
        if self._history_full():
            request["hold"], request["room"] = True, self._has_room()
        if "task_queue" in attempt:
            request["task_queue"] = workflow.info().task_queue
        return request

    async def _run(self, attempt: m.Attempt) -> None:
        try:
            result: m.StepResult = await workflow.execute_activity(
                m.activity_name(attempt["kind"]),
                self._request(attempt),
                activity_id=f"{attempt['label']} ({attempt['id']})",
                summary=attempt["label"],
                task_queue=attempt.get("task_queue"),
                schedule_to_start_timeout=facts.offer_time(attempt),
                start_to_close_timeout=timedelta(seconds=attempt["timeout"] + m.STORE_WAIT),
                heartbeat_timeout=timedelta(seconds=self._plan.get("heartbeat", m.HEARTBEAT_SECONDS)),
                retry_policy=_ONCE,
            )
        except ActivityError as error:
            if facts.is_untaken(error.cause):
                self._take_back(attempt)
                return
            silent = isinstance(error.cause, TimeoutError) and error.cause.type == TimeoutType.HEARTBEAT
            dead = isinstance(error.cause, ApplicationError) and error.cause.type == m.WORKER_LOST
            cause = "stopped answering" if silent or dead else f"gave the step up ({error.cause})"
            self._lose(attempt, cause, error.cause)
            return
        self._inbox += result.get("facts", [])
        if "plan" in result:
            self._arrived.append((attempt["id"], result["plan"]))
        elif "fact" in result:
            self._inbox.append(result["fact"])
        elif result.get("unstarted") and "offered_at" in attempt:
            self._take_back(attempt)
        elif result.get("unstarted"):
            if self._history_full() and workflow.patched("end-unstarted-attempts"):
                # Or it could be scheduled until Temporal ended the workflow.
                self._inbox.append(facts.unstarted(attempt))
            else:
                self._attempts.pop(attempt["id"], None)
                self._stale = True
        else:  # the journal has most likely closed it already, and then this fact changes nothing
            self._lose(attempt, "had no result to give")

    def _take_back(self, attempt: m.Attempt) -> None:
        """Another task queue hasn't begun it. The next plan says whether a cancel or a deploy has come meanwhile."""
        if self._attempts.pop(attempt["id"], None):
            self._inbox.append(facts.unstarted(attempt) | {"may_wait": not self._history_full()})

    def _lose(self, attempt: m.Attempt, cause: str, error: BaseException | None = None) -> None:
        if attempt["id"] in self._attempts:
            self._inbox.append(facts.lost(attempt, cause, error))

    def _list_as(self, status: str | None) -> None:
        """Each change is a billed action. A run that no longer lists still clears a value that has become wrong."""
        if status != self._listed_as and (self._lists or self._listed_as):
            self._listed_as = status if self._lists else None
            update = _STATUS.value_set(self._listed_as) if self._listed_as else _STATUS.value_unset()
            workflow.upsert_search_attributes([update])

    def _show(self, text: str | None, key: str, *more_keys: str) -> None:
        """Details are easy to see but need a live worker. A memo needs none."""
        memo = dict.fromkeys((key, *more_keys), text[:1500]) if text else {}
        if memo != self._memo:
            workflow.upsert_memo(dict.fromkeys(self._memo) | memo)
            self._memo = memo
        workflow.set_current_details(f"{key.replace('_', ' ').capitalize()}:\n```\n{text}\n```" if text else "")


# A worker without Worker Versioning may not declare a behaviour, and one with it must.
@workflow.defn(dynamic=True, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedSessionWorkflow(SessionWorkflow):
    @workflow.run
    async def run(self, arguments: Sequence[RawValue]) -> Any:
        return await super().run(arguments)


def _require_known(version: object) -> None:
    """Fails the task and not the workflow, so that a newer worker can take it."""
    if isinstance(version, int) and version > m.VERSION:
        raise RuntimeError(f"This run needs a newer threadline: it has messages of version {version}. Upgrade it.")
