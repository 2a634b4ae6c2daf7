"""The worker's side of a `Context`, for one attempt."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from threadline.edges import clock
from threadline.edges.models import ModelFailure, Models, Request
from threadline.edges.steps.deps import NO_DEPS, given_deps
from threadline.edges.steps.notebook import Announce, Notebook, StepScratch
from threadline.edges.steps.once import once
from threadline.edges.store.scratch import LLM_NOTE
from threadline.errors import ThreadlineError, Unsettled, explain
from threadline.journal import entries as e
from threadline.journal.records import Fault, Message, Reply
from threadline.journal.values import clean, plain
from threadline.logic.attempt import AttemptLog
from threadline.logic.programs.context import Context, Memory
from threadline.logic.programs.options import Model, as_model
from threadline.logic.programs.output import parse_output, repair_request

T = TypeVar("T")

_REPAIRS = 2


class AttemptServices:
    def __init__(
        self,
        attempt: AttemptLog,
        models: Models,
        memory: Memory,
        scratch: StepScratch,
        deps: Any = NO_DEPS,
        announce: Announce | None = None,
    ) -> None:
        self.attempt, self.models, self.memory, self.scratch = attempt, models, memory, scratch
        self._notebook = Notebook(attempt, scratch, announce)
        self._loop, self._clock, self._deps = asyncio.get_running_loop(), clock.current(), deps

    @property
    def deps(self) -> Any:
        return given_deps(self._deps)

    async def run(self, job: Callable[[Context, "AttemptServices"], Awaitable[T]], context: Context) -> T:
        """A step may have swallowed the end of its attempt, as `gather(return_exceptions=True)` does."""
        result = await job(context, self)
        if self.attempt.unsettled:
            raise Unsettled(self.attempt.unsettled)
        return result

    def wait(self, awaitable: Awaitable[T]) -> T:
        async def wrapped() -> T:
            with clock.going_by(self._clock):  # a thread that the step made itself has no context
                return await awaitable

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run_coroutine_threadsafe(wrapped(), self._loop).result()
        raise ThreadlineError("ctx.wait is for functions that aren't async. Use await here.")

    async def once(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], idempotent: bool
    ) -> Any:
        return await once(self._notebook, name, function, args, kwargs, idempotent)

    async def llm(
        self,
        prompt: str,
        model: Model | str,
        instructions: str | None,
        images: Sequence[str],
        output: type[BaseModel] | None,
    ) -> Any:
        messages = [Message(role="user", content=clean(prompt), images=list(images))]
        schema = plain(output.model_json_schema()) if output else None
        keys = []
        for _ in range(1 + _REPAIRS):
            request = Request(as_model(model), instructions and clean(instructions), list(messages), (), schema)
            for _ in range(2):  # an empty reply is asked for once more, and then stands
                keys.append(self.attempt.take_key(LLM_NOTE, request.model.name, instructions, plain(messages), schema))
                if (reply := await self._reply(keys[-1], request)).message.content.strip():
                    break
            if output is None:
                return reply.message.content
            try:
                return parse_output(output, reply.message.content)
            except ValidationError as error:
                problem = explain(error)
                messages += [reply.message, Message(role="user", content=repair_request(error))]
        # Otherwise `resume` would be given the same useless replies for ever.
        await self._notebook.forget(keys)
        message = f"The model's answer doesn't fit {output and output.__name__} after {_REPAIRS} repairs ({problem})."
        raise ModelFailure(Fault(type="invalid_output", message=clean(message), remedy="none"))

    async def _reply(self, key: str, request: Request) -> Reply:
        if isinstance(earlier := self.attempt.notes.get(key), e.Prompted) and earlier.reply:
            return earlier.reply
        started = clock.now()

        def entry(**end: Any) -> e.Prompted:
            return e.Prompted(
                step=self.attempt.step,
                attempt=self.attempt.number,
                id=key,
                started_at=started,
                ended_at=clock.now(),
                model=request.model.name,
                instructions=request.instructions,
                messages=list(request.messages),
                **end,
            )

        try:
            reply = await self.models.call(request)
        except ModelFailure as failure:
            self.attempt.entries.append(entry(fault=failure.fault))
            raise
        await self._notebook.keep(key, entry(reply=reply))
        return reply
