"""Workers with old and new code on one task queue."""

import asyncio
from functools import partial

import pytest
from pydantic import BaseModel
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.common import WorkerDeploymentVersion
from temporalio.service import RPCError
from temporalio.worker import WorkerDeploymentConfig

from tests.support import entries, note, notes, results, serving, until
from threadline import Agent, Ask, Graph, tool
from threadline.testing import call

pytestmark = pytest.mark.usefixtures("env")


def desk(*names, approval=False, code=""):
    def declare(name):
        @tool(name=name, approval=approval)
        async def work() -> str:
            note(name, code=code)
            return name

        return work

    return Agent("desk", model="m", tools=map(declare, names))


async def test_an_old_worker_hands_back_a_tool_and_a_program_that_it_lacks(model, sid):
    model.script = lambda request: "Done." if results(request) else call(request.tools[-1])
    added = Agent("added", model="m", tools=desk("look").tools.values())
    async with serving(desk("look")), serving(desk("look", "refund"), added) as client:
        sessions = [client.session(f"{sid}-{number}", ("desk", "added")[number % 2]) for number in range(10)]
        views = await asyncio.gather(*(session.send("Go") for session in sessions))

        assert [view.reply for view in views] == ["Done."] * 10
        assert {result for request in model.requests for result in results(request)} <= {"look", "refund"}
        for session in sessions:
            assert len(await entries(session, "defined")) <= 2 and await entries(session, "faulted") == []


async def test_the_worker_that_runs_a_call_applies_its_own_rule(client, model, sid):
    model.script = [call("pay"), "Paid."]
    session = client.session(sid, "desk")
    async with serving(desk("pay")):
        await session.send("Pay", pause_before=["pay"])

    async def let_through():
        return len(await entries(session, "attempted")) == 2

    async with serving(desk("pay"), worker_options={"no_remote_activities": True}):
        await session.resume(wait=False)
        await until(let_through)

    async with serving(desk("pay", approval=True)):
        assert [(ask.kind, ask.tool) for ask in (await session.wait()).asks] == [("approval", "pay")]
        assert notes() == []
        assert (await session.approve()).reply == "Paid." and len(notes()) == 1


class Case(BaseModel):
    closed: bool = False


class CaseWithFlag(Case):
    blocked: bool = False


def cases(state):
    graph = Graph("cases", state)
    graph.step(name="screen")(lambda case: Ask("Close it?"))
    graph.step(name="close", after="screen")(lambda case: {"closed": True})
    return graph


async def test_after_a_rollback_old_code_goes_on_and_keeps_the_newer_field(sid):
    async with serving(cases(Case), rollback_after=1) as client:
        session = client.session(sid, "cases")
        async with serving(cases(CaseWithFlag)):
            await session.start()
            await session.edit({"blocked": True})  # which only the newer code takes

        view = await session.approve()
        assert (view.status, view.state) == ("done", {"closed": True, "blocked": True})


async def test_under_worker_versioning_a_session_follows_the_current_version_both_ways(model, sid):
    model.script = lambda request: "Done." if request.messages[-1]["role"] == "tool" else call("look")

    def versioned(build, program):
        config = WorkerDeploymentConfig(version=WorkerDeploymentVersion(sid, build), use_worker_versioning=True)
        return serving(program, worker_options={"deployment_config": config})

    async def make_current(build):
        request = SetWorkerDeploymentCurrentVersionRequest(namespace="default", deployment_name=sid, build_id=build)
        try:
            return await client.temporal.workflow_service.set_worker_deployment_current_version(request)
        except RPCError:  # the server hasn't seen its worker poll yet
            return None

    async def runs_on(build):
        await session.send("Look")
        return notes()[-1]["code"] == build

    async with versioned("1", desk("look", code="1")) as client, versioned("2", desk("look", "more", code="2")):
        session = client.session(sid, "desk")
        for build in ("1", "2", "1"):
            await until(partial(make_current, build))
            await until(partial(runs_on, build))
        assert await entries(session, "failed") == []


async def test_a_session_that_a_rollback_failed_resumes_once_newer_code_is_back_beside_the_old(sid):
    longer = cases(Case)
    longer.step(name="archive", after="close")(lambda case: note("archive"))
    async with serving(cases(Case), rollback_after=0) as client:
        session = client.session(sid, "cases")
        async with serving(longer):
            await session.start(pause_before=["archive"])
            await session.approve()
        assert 'no longer has the step "archive"' in (await session.resume()).error

        async with serving(longer):
            assert (await session.resume()).status == "done" and len(notes()) == 1
