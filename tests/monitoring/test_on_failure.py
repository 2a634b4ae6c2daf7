"""`on_failure` hears of each failure at least once, and of each new finding."""

import asyncio
import json

import pytest
from temporalio.client import ScheduleUpdate

from tests.monitoring.programs import Job, asking, fragile
from tests.support import cli_json, notes, serving, until
from threadline import Abort, Agent, Graph, Threadline, tool
from threadline.diagnosis.patterns import find_patterns
from threadline.edges.steps import alerting
from threadline.edges.store.alerts import Alerts
from threadline.edges.store.cipher import new_key
from threadline.edges.store.layout import ALERTS
from threadline.edges.store.rows import NOT_NULL
from threadline.errors import DefinitionError
from threadline.testing import ToolCall, local


def boom(*_):
    raise ValueError("boom")


def mapped():
    graph = Graph("mapped", Job)
    graph.map(lambda item: 1 // item, over=lambda state: [0, 1, 0], into="done", name="divide", retry=1)
    return graph


def undone():
    graph = Graph("undone", Job)

    def release(state: Job) -> None:
        boom()

    @graph.step(undo=release, retry=1)
    def hold(state: Job) -> None: ...

    @graph.step(after=hold)
    def stop(state: Job) -> Abort:
        return Abort("No.")

    return graph


@pytest.mark.parametrize(
    ("graph", "cause"), [(fragile, "The bank is away"), (mapped(), "divide[2]"), (undone(), 'undo of step "hold"')]
)
async def test_each_failure_is_told_once_and_again_after_a_resume(graph, cause):
    told = []
    async with local(graph, on_failure=told.append) as client:
        session = client.session("job", graph)
        view = await session.start({})
        await client.advance(3600)
        (alert,) = told
        assert (alert.event, alert.session_id, alert.program, alert.kind) == ("failed", "job", graph.name, None)
        assert (alert.cause, alert.checkpoint) == (view.error, view.checkpoint) and cause in alert.cause
        await session.resume()
        await client.advance(3600)
        assert len({alert.idempotency_key for alert in told}) == len(told) == 2


async def test_a_rule_that_raises_is_told_with_the_labels(model, monkeypatch):
    @tool(approval=lambda amount: boom())
    def refund(amount: int) -> str:
        """Refund."""

    for name, value in model.env.items():
        monkeypatch.setenv(name, value)
    model.script, told = [ToolCall("refund", '{"amount": 1}')], []
    agent = Agent("desk", model="gpt-5.4-mini", tools=[refund])
    async with local(agent, on_failure=told.append) as client:
        await client.session("chat", agent, labels={"tenant": "acme"}).send("Refund me.")
        await client.advance(0)
    assert [(alert.labels, "boom" in alert.cause) for alert in told] == [({"tenant": "acme"}, True)]


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
async def test_a_hook_that_raises_is_tried_again_even_after_a_cancel(error, caplog):
    keys = []

    async def page(alert):
        keys.append(alert.idempotency_key)
        if len(keys) < 4:
            raise error

    async with local(fragile, on_failure=page) as client:
        session = client.session("job", fragile)
        assert (await session.start({})).status == "failed"
        assert (await session.cancel()).status == "cancelled"
        await client.advance(3600)
    assert len(keys) == 4 and len(set(keys)) == 1
    assert caplog.text.count('on_failure was not told of session "job"') == 2


async def test_a_hook_that_hangs_holds_nothing_up_and_is_tried_again(monkeypatch):
    calls = []

    async def page(alert):
        calls.append(alert)
        await asyncio.sleep(1000 if len(calls) == 1 else 0)

    monkeypatch.setattr(alerting, "TIMEOUT", 1.0)
    async with local(fragile, on_failure=page) as client:
        await client.session("job", fragile).start({})
        await until(lambda: calls)
        assert (await client.session("job").cancel()).status == "cancelled"
        await client.advance(3600)
    assert calls == [calls[0]] * 2


@pytest.mark.parametrize("hook", ["page", lambda: None, lambda a, b: None, lambda alert: (yield)])
def test_what_cannot_be_a_hook_is_refused(hook):
    with pytest.raises(DefinitionError, match="`on_failure` must be a function that takes one argument"):
        Threadline(fragile, on_failure=hook)


APP = """
    from opentelemetry import metrics
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader

    from tests.monitoring.programs import fragile
    from tests.support import gate, note
    from threadline import Threadline

    metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter(), 200)]))

    async def page(alert):
        note("paged", key=alert.idempotency_key)
        await gate("never")

    plugin = Threadline(fragile, on_failure=page, recover_within=3)
"""


async def test_an_alert_outlives_its_worker_and_an_applications_meter_provider_is_used(deploy, client, sid):
    process, told = deploy(APP), []
    await client.session(sid, "fragile").start({})
    (first,) = await until(lambda: notes("paged"))
    await until(lambda: '"threadline.attempts.failed"' in process.log and '"threadline.alerts.pending"' in process.log)
    process.kill()
    async with serving(fragile, on_failure=told.append):
        await until(lambda: told)
    assert [alert.idempotency_key for alert in told] == [first["key"]]


async def test_failures_that_no_step_has_and_those_that_no_row_points_at(env, sid, monkeypatch):
    monkeypatch.setattr(alerting, "SWEEP", 0.1)
    monkeypatch.setattr(alerting, "POLL", 0.1)
    told = {}

    def page(alert):
        told.setdefault(alert.session_id, []).append(alert.cause)

    async with serving(fragile, asking, rollback_after=0) as client:
        await client.session(f"{sid}-old", fragile).start({})
        await client.session(f"{sid}-gone", asking).start({})
    async with serving(fragile, on_failure=page, rollback_after=0) as client:
        await client.session(f"{sid}-old").edit({"ok": True})  # written to, but its failure is from before the hook
        with monkeypatch.context() as as_release_1:
            as_release_1.setattr(alerting, "note_failure", lambda *_: None)
            await client.session(f"{sid}-unnoted", fragile).start({})
        await client.temporal.get_workflow_handle(f"{sid}-gone").signal("answer", {"ask": "a1", "value": True})
        await client.schedule(sid, fragile, cron="0 0 1 1 *", input={})
        schedule = client.temporal.get_schedule_handle(sid)
        await schedule.update(with_input({"ok": "neither"}))
        await schedule.trigger()
        await until(lambda: len(told) == 3 and not Alerts(client.store.db, client.task_queue).pending())
        await client.unschedule(sid)
    assert 'no graph named "asking"' in "".join(told.pop(f"{sid}-gone"))
    assert len(told.pop(f"{sid}-unnoted")) == 1
    ((fired,),) = told.values()
    assert "Its schedule's input was refused" in fired


def with_input(value):
    def update(current):
        current.description.schedule.action.args = [value]
        return ScheduleUpdate(current.description.schedule)

    return update


@pytest.mark.all_stores
async def test_a_scheduled_search_tells_each_new_finding_once(env, sid, monkeypatch):
    monkeypatch.setattr(alerting, "POLL", 0.1)
    monkeypatch.setenv("THREADLINE_ENCRYPTION_KEY", new_key())
    told = []
    async with (
        serving(fragile, asking, on_failure=told.append) as client,
        serving(fragile, asking, on_failure=told.append),
    ):
        await client.session(f"{sid}-old", asking).start({})
        id = await client.schedule_patterns(every=10**8, stuck_after=0)
        schedule, alerts = client.temporal.get_schedule_handle(id), Alerts(client.store.db, client.task_queue)

        async def search():
            action = (await schedule.describe()).schedule.action
            result = await client.temporal.execute_workflow(
                action.workflow, json.loads(action.args[0].data), id=f"{sid}-search", task_queue=action.task_queue
            )
            await until(lambda: not alerts.pending())
            return result

        await client.session(f"{sid}-early", asking).start({})
        assert await search() == {"findings": 2, "new": 1}
        await client.session(f"{sid}-seen", asking).start({})
        await client.session(f"{sid}-failed", fragile).start({})
        assert len(await find_patterns(client, stuck_after=0)) == 4
        assert await search() == {"findings": 4, "new": 2}
        assert await search() == {"findings": 4, "new": 0}
        assert sorted((alert.session_id.removeprefix(sid), alert.event, alert.kind) for alert in told) == [
            ("-early", "finding", "stuck"),
            ("-failed", "failed", None),
            ("-failed", "finding", "stuck"),
            ("-seen", "finding", "stuck"),
        ]
        assert client.store.db.count(ALERTS.where(body=NOT_NULL)) == 0
        assert await client.unschedule_patterns() and not await client.unschedule_patterns()


async def test_the_command_sets_a_schedule_that_fires(env):
    async with serving(fragile) as client:
        done = await cli_json("schedule-patterns", "--every", "1s", "--stuck-after", "2h")
        await until(lambda: Alerts(client.store.db, client.task_queue).since("searched"))
        described = await client.temporal.get_schedule_handle(done["schedule"]).describe()
        assert json.loads(described.schedule.action.args[0].data) == {"stuck_after": 7200}
        assert await client.unschedule_patterns()
