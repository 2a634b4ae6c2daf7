"""Sessions that a schedule, a plain start or another workflow begins."""

from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel, create_model
from temporalio import client as sdk, workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner

from tests.support import cli, cli_json, entries, is_open, open_gate, until
from threadline import Agent, Ask, Graph, connect, run_session, tool
from threadline.cli.waiting import lines
from threadline.diagnosis.verify import verify
from threadline.edges.housekeeping import timetable
from threadline.edges.store.cipher import new_key
from threadline.errors import Refused
from threadline.journal.records import OpenAsk
from threadline.logic.views import SessionView
from threadline.testing import call, worker

pytestmark = pytest.mark.usefixtures("env")

YEARLY = "0 2 29 2 *"


class Books(BaseModel):
    year: int = 0
    mode: str = "pass"
    checked: bool = False


audit, greeter = Graph("audit", Books), Agent("greeter", model="scripted")


@audit.step(retry=1)
async def check(state):
    if state.mode == "fail" and not is_open("mended"):
        raise ValueError("the ledger is locked")
    return Ask("Sign?", into="checked") if state.mode == "ask" else {"checked": True}


@workflow.defn
class Asker:
    @workflow.run
    async def run(self, id: str) -> str | None:
        with pytest.raises(ApplicationError, match="not both"):
            await run_session(id, "clerk", "Refund it", input={"order": 7})
        with pytest.raises(ApplicationError, match="must be text"):
            await run_session(id, "clerk", "Refund it", labels={"tenant": 7})
        return (await run_session(id, "clerk", "Refund it", on_failure="raise", labels={"tenant": "acme"})).reply


async def fire(client, name):
    """Fire a schedule as if it were the next day, and return the workflow that it starts."""
    handle = client.temporal.get_schedule_handle(name)
    count = (await handle.describe()).info.num_actions
    due = (await handle.describe()).info.next_action_times[count]
    await handle.backfill(sdk.ScheduleBackfill(due, due))

    async def fired():
        return (await handle.describe()).info.recent_actions[count:]

    (action,) = await until(fired, timeout=20)
    return client.temporal.get_workflow_handle(action.action.workflow_id)


async def test_each_firing_is_a_session_that_ends_and_setting_it_again_replaces_it(model, sid, monkeypatch, tmp_path):
    monkeypatch.setenv("THREADLINE_ENCRYPTION_KEY", new_key())
    model.script = ["Good morning."]
    async with worker(audit, greeter) as client:
        made = await client.schedule(sid, "audit", cron=YEARLY, input={"year": 2026}, time_zone="Asia/Tokyo")
        assert (made.next[0].day, made.next[0].hour) == (28, 17) and await client.schedules() == [made]
        first = await fire(client, sid)
        assert (await first.result())["state"] == {"year": 2026, "mode": "pass", "checked": True}
        assert (await entries(client.session(first.id), "turn_started"))[0].by == f"schedule {sid}"

        await client.schedule(sid, greeter, cron=YEARLY, text="Say hello")
        second = await fire(client, sid)
        assert (await second.result())["reply"] == "Good morning."
        (listed,) = await client.schedules()
        assert (listed.program, listed.text, listed.sessions) == ("greeter", "Say hello", [first.id, second.id])
        described = await client.temporal.get_schedule_handle(sid).describe()
        assert b"Say hello" not in described.raw_description.SerializeToString()

        await client.temporal.get_schedule_handle(sid).pause()
        assert (await client.schedule(sid, greeter, cron=YEARLY, text="Say hi")).paused
        with monkeypatch.context() as patch:
            patch.setenv("THREADLINE_ENCRYPTION_KEY", new_key())
            patch.setenv("THREADLINE_STORE", f"sqlite:///{tmp_path}/other.db")
            (unreadable,) = await timetable.listed((await connect()).temporal, client.task_queue)
            assert "can't be read" in unreadable.error and unreadable.text is None
        assert [await client.unschedule(sid), await client.unschedule(sid)] == [True, False]
        assert await client.schedules() == []


async def test_a_firing_that_waits_or_has_failed_holds_up_no_other(sid):
    async with worker(audit) as client:
        await client.schedule(sid, "audit", cron=YEARLY, input={"mode": "ask"})
        waiting = await fire(client, sid)
        await client.schedule(sid, "audit", cron=YEARLY, input={"mode": "fail"})
        failed = await fire(client, sid)
        with pytest.raises(sdk.WorkflowFailureError) as failure:
            await failed.result()
        assert failed.id in str(failure.value.cause) and "the ledger is locked" in str(failure.value.cause)
        open_gate("mended")
        assert (await client.session(failed.id).resume()).status == "done"
        await until(client.approvals)
        await client.session(waiting.id).answer(value=True)
        assert (await waiting.result())["status"] == "done"


def test_an_overdue_ask_says_that_its_deadline_has_passed():
    """As that of a failed firing, which has no workflow to act on it."""
    past = datetime.now(UTC) - timedelta(hours=2)
    ask = OpenAsk(id="a1", kind="question", cause="step", question="Sign?", asked_at=past, deadline=past)
    assert "deadline passed 2h ago" in str(list(lines(SessionView(id="s", program="audit", asks=[ask]), False)))


async def test_a_wrong_schedule_is_refused_and_changes_nothing(sid):
    wrong = [
        ("audit", {"cron": "at two"}, "A cron line is"),
        ("audit", {"cron": "61 2 * * *"}, "A cron line is"),
        ("audit", {"cron": "0 2 31 2 *"}, "never comes"),
        ("audit", {"cron": "0 2 * * MON#2"}, "start of a comment"),
        ("audit", {"cron": "0 0 2 * * *"}, "six fields"),
        ("audit", {"input": {"year": "last"}}, "whose type is int"),
        ("audit", {"cron": ""}, "needs a cron line"),
        ("audit", {"time_zone": "Mars/Olympus"}, "Mars/Olympus"),
        ("audit", {"overlap": "queue"}, "overlap"),
        ("audits", {}, "Known programs: audit, greeter"),
        ("audit", {"text": "Go"}, "Give it an `input`"),
        ("audit", {"input": [1]}, "JSON object"),
        ("audit", {"input": {"yaer": 1}}, "no field"),
        (audit, {"input": {"year": "last"}}, "valid integer"),
        ("greeter", {}, "some `text`"),
        ("greeter", {"text": "Go", "input": {}}, "no `input`"),
    ]
    async with worker(audit, greeter) as client:
        kept = await client.schedule(sid, "audit", cron=YEARLY)
        for program, options, message in wrong:
            for name in (sid, f"{sid}-new"):
                with pytest.raises(Refused, match=message):
                    await client.schedule(name, program, **{"cron": YEARLY} | options)
        assert await client.schedules() == [kept] and not await client.unschedule(f"{sid}-new")


async def test_a_schedule_of_your_own_may_name_a_graph_with_no_argument_and_is_never_replaced(sid):
    async with worker(audit) as client:
        action = sdk.ScheduleActionStartWorkflow("audit", id=sid, task_queue=client.task_queue)
        await client.temporal.create_schedule(sid, sdk.Schedule(action, sdk.ScheduleSpec(cron_expressions=[YEARLY])))
        for change in (client.schedule(sid, "audit", cron=YEARLY), client.unschedule(sid)):
            with pytest.raises(Refused, match="not made by threadline"):
                await change
        assert (await (await fire(client, sid)).result())["state"]["checked"]


async def test_a_firing_whose_input_is_refused_is_listed_as_failed(sid):
    older = Graph("audit", create_model("Books", year=(str, "")))
    older.step(name="check")(lambda state: None)
    async with worker(audit) as client:
        await client.schedule(sid, older, cron=YEARLY, input={"year": "last"})
        with pytest.raises(sdk.WorkflowFailureError):
            await (await fire(client, sid)).result()
        (failed,) = await client.sessions(status="failed")
        assert "input was refused" in failed.error and "valid integer" in failed.error
        session = client.session(failed.id)
        assert (await session.cancel()).status == "cancelled" and await verify(client, failed.id) == []
        assert (await session.start({"year": 1})).status == "done" and await session.trace()


async def test_a_plain_start_takes_a_graphs_input_or_an_agents_text(model, sid):
    model.script = ["Hello."]
    async with worker(audit, greeter) as client:

        def start(program, id, *args, **options):
            return client.temporal.execute_workflow(program, args=args, id=id, task_queue=client.task_queue, **options)

        assert (await start("audit", sid, {"year": 7}))["state"]["year"] == 7
        assert (await start("greeter", f"{sid}-a", "Hi"))["reply"] == "Hello."
        signalled = await start("audit", f"{sid}-s", start_signal="start", start_signal_args=[{"input": {"year": 8}}])
        assert signalled == {"status": "done"} and (await client.session(f"{sid}-s").state())["year"] == 8
        for program, id, given, message in [
            ("audit", f"{sid}-1", "text", "runs a graph"),
            ("audit", f"{sid}-2", 7, "was given 7. A program takes one argument"),
            ("audit", f"{sid}-2", b"\xff", "isn't JSON"),
            ("greeter", f"{sid}-3", {}, "runs an agent"),
            ("audit", f"{sid}-a", {}, 'runs "greeter", not "audit"'),
        ]:
            with pytest.raises(sdk.WorkflowFailureError) as failure:
                await start(program, id, given)
            assert message in str(failure.value.cause)
        with pytest.raises(sdk.WorkflowFailureError) as failure:
            await start("audit", f"{sid}-2", {}, {})
        assert "was given 2 arguments" in str(failure.value.cause)


@pytest.mark.parametrize("fails", [False, True])
async def test_a_caller_gets_its_own_turns_result_whatever_was_queued_behind_it(fails, model, sid):
    model.script = [call("refund"), "Refunded.", *([] if fails else ["Somebody else's answer."])]
    refund = tool(name="refund", approval=True)(lambda: "ok")
    clerk = Agent("clerk", model="scripted", tools=[refund], retry=1)
    async with worker(clerk, workflows=[Asker], workflow_runner=UnsandboxedWorkflowRunner()) as client:
        asker = await client.temporal.start_workflow(Asker.run, sid, id=f"{sid}-asker", task_queue=client.task_queue)
        await until(lambda: client.approvals(labels={"tenant": "acme"}))
        await client.session(sid).send("Another question", wait=False)
        await client.session(sid).approve(wait=False)
        assert await asker.result() == "Refunded."
        assert (await client.session(sid).view()).status == ("failed" if fails else "idle")


async def test_the_commands_set_list_and_remove_a_schedule(sid):
    def edit(current):
        schedule = current.description.schedule
        schedule.spec = sdk.ScheduleSpec(cron_expressions=["30 */2 29 FEB MON-FRI"])
        schedule.policy.overlap = sdk.ScheduleOverlapPolicy.CANCEL_OTHER
        return sdk.ScheduleUpdate(schedule)

    async with worker(audit) as client:
        made = await cli_json("schedule", sid, "audit", "--cron", "0 2 29 FEB *", "--input", '{"year": 1}')
        assert (made["name"], made["input"]) == (sid, {"year": 1})
        assert [found.cron for found in await client.schedules()] == [made["cron"]] == ["0 2 29 FEB *"]
        await client.temporal.get_schedule_handle(sid).update(edit)
        shown = (await cli("schedules")).stdout
        assert f'{sid}: runs audit at "30 */2 29 2 1-5" (UTC)' in shown and "overlap: cancel_other" in shown
        assert shown.count("-02-29 ") == 3
        assert await cli_json("unschedule", sid) == {"removed": True}


@workflow.defn
class Caller:
    @workflow.run
    async def run(self, id: str, on_failure: str) -> str:
        try:
            return (await run_session(id, "audit", input={"mode": "fail"}, on_failure=on_failure)).status
        except ApplicationError as error:
            return str(error)


async def test_a_calling_workflow_waits_through_a_failure_or_is_told_of_it(sid):
    async with worker(audit, workflows=[Caller], workflow_runner=UnsandboxedWorkflowRunner()) as client:

        def call(mode):
            arguments = [f"{sid}-{mode}", mode]
            return client.temporal.start_workflow(
                Caller.run, args=arguments, id=sid + mode, task_queue=client.task_queue
            )

        waiting = await call("wait")
        told = await (await call("raise")).result()
        assert told.startswith(f'SessionFailed: Session "{sid}-raise" has failed.') and "the ledger is locked" in told
        assert "not 'ignore'" in await (await call("ignore")).result()

        async def both_failed():
            return len(await client.sessions(status="failed")) == 2

        await until(both_failed)
        open_gate("mended")
        for mode in ("raise", "wait"):
            assert (await client.session(f"{sid}-{mode}").resume()).status == "done"
        assert await waiting.result() == "done"
