"""Running past sessions against today's code and model. It reads the store, and writes nowhere."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from threadline.api.client import Client
from threadline.api.plugin import Threadline
from threadline.diagnosis.replay.rerun import Replay, Rerun
from threadline.edges.memory.recorded import RecordedMemory
from threadline.edges.models import ModelFailure, Models
from threadline.edges.steps import jobs
from threadline.edges.steps.deps import OpenDeps, open_deps
from threadline.edges.steps.services import AttemptServices
from threadline.errors import NotFound, Refused, ThreadlineError, explain
from threadline.journal import entries as e
from threadline.journal.records import Fault
from threadline.journal.values import clean, revive
from threadline.logic.attempt import AttemptLog
from threadline.logic.engine.draft import Code
from threadline.logic.programs.agent import Agent, connect_toolsets
from threadline.logic.programs.context import Context
from threadline.logic.programs.program import Program
from threadline.logic.step import Step

_MAX_PAUSE = 30.0  # seconds before a failed model call is tried again


async def replay(
    client: Client,
    sessions: Sequence[str],
    programs: Sequence[Program],
    *,
    deps: OpenDeps | None = None,
    strict: bool = False,
    ignore: Collection[str] = (),
    concurrency: int = 4,
    on_result: Callable[[Replay], None] | None = None,
) -> list[Replay]:
    """Run past sessions again in memory with today's programs, each up to its first divergence.

    Models are called. Tools and graph steps are answered from the record.

    Args:
        client: Reads the store.
        sessions: Their ids.
        programs: Today's programs, which are matched to the sessions by name.
        deps: As for `Threadline`, for the functions that a replay runs, such as instructions.
        strict: Judge the model's wording too.
        ignore: Arguments not to judge, each as "tool.argument".
        concurrency: How many sessions are replayed at once.
        on_result: Called with each result as it comes.

    Returns:
        A result for each session. One that can't be judged has the outcome "error".
    """
    if concurrency < 1:
        raise Refused("The concurrency must be at least 1.")
    plugin, slots = Threadline(*programs, deps=deps), asyncio.Semaphore(concurrency)
    async with AsyncExitStack() as stack:
        await connect_toolsets(stack, programs)  # only to list their tools
        _check_ignored(ignore, programs)
        models, opened = Models(), await open_deps(stack, deps)
        stack.push_async_callback(models.aclose)

        async def one(session: str) -> Replay:
            async with slots:
                try:
                    rerun = await _prepare(client, session, plugin.programs, strict, ignore)
                    result = await _run(rerun, models, opened)
                except ThreadlineError as error:
                    result = Replay(session=session, outcome="error", error=str(error))
            if on_result:
                on_result(result)
            return result

        return await asyncio.gather(*map(one, dict.fromkeys([sessions] if isinstance(sessions, str) else sessions)))


def _check_ignored(ignore: Collection[str], programs: Sequence[Program]) -> None:
    agents = [p for program in programs for p in (program, *program.agents.values()) if isinstance(p, Agent)]
    specs = [tool.spec for agent in agents for tool in agent.tools.values()]
    known = {f"{spec.name}.{argument}" for spec in specs for argument in spec.parameters.get("properties", {})}
    if unknown := [name for name in ignore if name not in known]:
        raise Refused(f'There is no argument "{unknown[0]}" to ignore. Use one of: {", ".join(sorted(known))}.')


async def _prepare(
    client: Client, session: str, programs: Mapping[str, Program], strict: bool, ignore: Collection[str]
) -> Rerun:
    checkpoints = await client.session(session).checkpoints()
    if not checkpoints:
        raise Refused(f'Session "{session}" has no checkpoint yet, so there is nothing to replay.')
    opened = checkpoints[0].entries[0]
    assert isinstance(opened, e.Opened)
    program = programs.get(opened.program)
    defined = (entry for checkpoint in checkpoints for entry in checkpoint.entries if isinstance(entry, e.Defined))
    hosts = [*(entry.definition.host for entry in defined), program.definition.host if program else None]
    if framework := next(filter(None, hosts), None):
        raise Refused(
            f'Session "{session}" can\'t be replayed: "{opened.program}" is hosted ({framework}), and its own code may '
            f"have effects that no journal records. To try today's code on it, see: threadline fork {session}"
        )
    if program is None or program.kind != opened.kind:
        raise NotFound(
            f'Session "{session}" ran the {opened.kind} "{opened.program}", which the application lacks. '
            f"It has: {', '.join(programs)}."
        )
    return await asyncio.to_thread(Rerun, checkpoints, program, strict, ignore)


async def _run(rerun: Rerun, models: Models, deps: Any) -> Replay:
    while step := await asyncio.to_thread(rerun.next_call):
        if step.running:
            attempt = AttemptLog(rerun.state.session, step.id, step.attempts)
            memory = RecordedMemory(rerun.record.memory, rerun.now)
            services = _Services(attempt, models, memory, _Nowhere(), deps)
            rerun.take(step, attempt.entries, **await _call(rerun, step, services))
        else:
            await asyncio.sleep(min(rerun.pause(step), _MAX_PAUSE))
    return rerun.result()


async def _call(rerun: Rerun, step: Step, services: AttemptServices) -> dict[str, Any]:
    """The worker's own model step or check, so that a request is the one that a session would send today."""
    state = rerun.state
    assert step.running is not None
    key, given = step.key(state.trace_id), state.values.get("context", {})
    context = Context(state.session, key, step.attempts, revive(given) if state.kind == "agent" else {}, services)
    try:
        async with asyncio.timeout(step.running.entry.timeout):
            return await jobs.prepare(Code(state, rerun.program), step)(context, services)
    except ModelFailure as failure:
        return {"fault": failure.fault}
    except (Exception, SystemExit) as error:
        return {"fault": Fault(type=type(error).__name__, message=clean(explain(error)), remedy="none")}


class _Services(AttemptServices):
    async def once(self, name: str, *_: Any, **__: Any) -> Any:
        raise ThreadlineError(
            f"It calls {name} through ctx.once, which may have an effect, so a replay doesn't run it."
        )


class _Nowhere:
    """Stands in for the store, where an attempt would leave its streamed text and its notes."""

    def add_deltas(self, *_: object) -> None: ...

    note = forget = add_deltas
