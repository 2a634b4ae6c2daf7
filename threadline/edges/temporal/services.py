"""The worker's side of a `Context`, for one attempt."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from threadline.edges.models import ModelFailure, Models, Request
from threadline.edges.store import Store
from threadline.edges.store.scratch import LLM_NOTE
from threadline.edges.temporal.calling import patiently
from threadline.edges.temporal.memory import AttemptMemory
from threadline.errors import ThreadlineError, explain
from threadline.journal import entries as e
from threadline.journal.records import Fault, Message, Reply
from threadline.journal.values import clean, fingerprint, plain
from threadline.logic.programs.context import Memory
from threadline.logic.programs.options import Model, as_model
from threadline.logic.programs.output import parse_output, repair_request

T = TypeVar("T")

_REPAIRS = 2


class AttemptServices:
    def __init__(self, store: Store, models: Models, session: str, step: str, attempt: int) -> None:
        self.store, self.models, self.session, self.step, self.attempt = store, models, session, step, attempt
        self.entries: list[e.Entry] = []  # what has happened inside this attempt
        self.notes: dict[str, e.Entry] = {}  # what the step's earlier attempts left
        self._counts: Counter[str] = Counter()
        self._loop = asyncio.get_running_loop()

    def key(self, prefix: str, *call: Any) -> str:
        """Names a call by what it is and how many like it came before, so a retry finds it in any order."""
        name = prefix + fingerprint(*call)[:16]
        self._counts[name] += 1
        return f"{name}:{self._counts[name]}"

    def unkey(self, key: str) -> None:
        """Give back the latest key of its kind, for a call that did nothing."""
        self._counts[key.rpartition(":")[0]] -= 1

    @cached_property
    def memory(self) -> Memory:
        return AttemptMemory(self)

    def wait(self, awaitable: Awaitable[T]) -> T:
        async def wrapped() -> T:
            return await awaitable

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run_coroutine_threadsafe(wrapped(), self._loop).result()
        raise ThreadlineError("ctx.wait is for functions that aren't async. Use await here.")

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
            keys.append(self.key(LLM_NOTE, request.model.name, instructions, plain(messages), schema))
            reply = await self._reply(keys[-1], request)
            if output is None:
                return reply.message.content
            try:
                return parse_output(output, reply.message.content)
            except ValidationError as error:
                problem = explain(error)
                messages += [reply.message, Message(role="user", content=repair_request(error))]
        # Otherwise `resume` would be given the same useless replies for ever.
        await asyncio.to_thread(self.store.scratch.forget, self.session, self.step, keys)
        message = f"The model's answer doesn't fit {output and output.__name__} after {_REPAIRS} repairs ({problem})."
        raise ModelFailure(Fault(type="invalid_output", message=clean(message), remedy="none"))

    async def _reply(self, key: str, request: Request) -> Reply:
        if isinstance(earlier := self.notes.get(key), e.Prompted) and earlier.reply:
            return earlier.reply
        started = datetime.now(UTC)

        def entry(**end: Any) -> e.Prompted:
            return e.Prompted(
                step=self.step,
                attempt=self.attempt,
                id=key,
                started_at=started,
                ended_at=datetime.now(UTC),
                model=request.model.name,
                instructions=request.instructions,
                messages=list(request.messages),
                **end,
            )

        try:
            reply = await self.models.call(request)
        except ModelFailure as failure:
            self.entries.append(entry(fault=failure.fault))
            raise
        self.entries.append(done := entry(reply=reply))
        await patiently(self.store.scratch.note, self.session, self.step, key, done)
        return reply
