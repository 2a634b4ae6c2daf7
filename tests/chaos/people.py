"""The people who use the sessions: they send messages, decide asks and fork, and remember what they did."""

import asyncio
import random
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from threadline import Client, Session
from threadline.errors import ForkWarning, Refused, ServerUnavailable, StoreUnavailable, ThreadlineError
from threadline.journal.records import OpenAsk
from threadline.logic.views import SessionView

T = TypeVar("T")


@dataclass
class Story:
    """One session, as its people know it."""

    id: str
    program: str
    source: str | None = None
    messages: list[str] = field(default_factory=list)
    approved: dict[str, set[int]] = field(default_factory=dict)  # the amounts allowed for each ref
    reruns: dict[str, int] = field(default_factory=dict)  # how often a person said to run a ref again
    decided: set[str] = field(default_factory=set)
    end: SessionView | None = None


class People:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.stories: list[Story] = []
        self.to_repeat = 0  # how many of the next signals are sent twice
        self.repeated = 0
        warnings.simplefilter("ignore", ForkWarning)

    @property
    def active(self) -> list[Story]:
        return [story for story in self.stories if story.end is None]

    async def live(self, id: str, program: str, rng: random.Random) -> None:
        """Take one session from its start to its end, and sometimes a fork of it too."""
        self.stories.append(story := Story(id, program))
        session = self.client.session(id, program)
        if program == "order":
            await self._signal(lambda: session.start(message_id="start", wait=False))
        else:
            story.messages = [f"{number} {rng.getrandbits(24):x}" for number in range(rng.randint(1, 4))]
            for text in [*story.messages, story.messages[0]]:  # the first is sent again at the end
                await self._signal(lambda text=text: session.send(text, message_id=text, wait=False))  # type: ignore[misc]
                await asyncio.sleep(rng.random() * 0.3)
        view = await self._see_through(story, session, rng)
        if rng.random() < 0.3:
            await self._fork(story, session, rng.randint(1, int(view.checkpoint or 1)), rng)

    async def _fork(self, source: Story, session: Session, at: int, rng: random.Random) -> None:
        self.stories.append(story := Story(f"{source.id}-fork", source.program, source=source.id))
        past = (await _patiently(session.checkpoints))[:at]
        story.messages = source.messages[: sum(e.type == "received" for c in past for e in c.entries)]
        await self._signal(lambda: session.fork(story.id, at, wait=False))
        await self._see_through(story, self.client.session(story.id), rng)

    async def _see_through(self, story: Story, session: Session, rng: random.Random) -> SessionView:
        resumed = None
        while True:
            view = await _patiently(session.view)
            said = [m for m in (view.state or {}).get("messages", []) if m["role"] == "user"]
            if view.status == "done" or (view.status == "idle" and len(said) >= len(story.messages)):
                story.end = view
                return view
            if view.status == "failed" and view.checkpoint != resumed:
                resumed = view.checkpoint
                await self._signal(lambda: session.resume(wait=False))
            for ask in view.asks:
                if ask.id not in story.decided:
                    story.decided.add(ask.id)
                    await self._signal(self._decision(story, session, view, ask, rng))
            await asyncio.sleep(0.15)

    def _decision(
        self, story: Story, session: Session, view: SessionView, ask: OpenAsk, rng: random.Random
    ) -> Callable[[], Awaitable[object]]:
        """It is remembered before it is sent, since a send that seems to fail may have arrived."""
        arguments: dict[str, Any] = ask.arguments or {}
        dice = rng.random()
        if ask.kind == "question":
            return lambda: session.answer(ask.id, f"{ask.question}@person", wait=False)
        if ask.kind == "unknown_outcome":
            ref = arguments.get("ref") or f"charge-{(view.state or {})['round']}"
            if dice < 0.5:
                story.reruns[ref] = story.reruns.get(ref, 0) + 1
                return lambda: session.approve(ask.id, wait=False)
            result = f"{ref}@person"
            return lambda: session.answer(ask.id, result if arguments else {"log": [result]}, wait=False)
        if dice < 0.2 and arguments["ref"] != "pay-0-0":
            return lambda: session.reject(ask.id, f"{arguments['ref']}@rejected", wait=False)
        changed = arguments | {"amount": arguments["amount"] + 1000} if dice < 0.5 else None
        story.approved.setdefault(arguments["ref"], set()).add((changed or arguments)["amount"])
        return lambda: session.approve(ask.id, arguments=changed, wait=False)

    async def _signal(self, send: Callable[[], Awaitable[object]]) -> None:
        twice = self.to_repeat > 0
        self.to_repeat -= twice
        self.repeated += twice

        async def once() -> None:
            with suppress(Refused):  # as it should be, when an earlier try got through
                await _patiently(send)

        await asyncio.gather(*(once() for _ in range(1 + twice)))


async def _patiently(action: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await action()
        except (ServerUnavailable, StoreUnavailable):
            await asyncio.sleep(0.3)
        except ThreadlineError as error:
            if type(error) is not ThreadlineError:  # the bare kind is the server, refusing as it starts up
                raise
            await asyncio.sleep(0.3)
