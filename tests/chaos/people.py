"""The people who use the sessions: they send messages, decide asks and fork, and remember what they did."""

import asyncio
import random
import time
import warnings
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from tests.chaos import accounts, viewer
from tests.chaos.choices import choose
from tests.chaos.story import Decision, Story
from threadline import Client, Session
from threadline.errors import ForkWarning, NotFound, Refused, ServerUnavailable, StoreUnavailable, ThreadlineError
from threadline.logic.views import SessionView

T = TypeVar("T")
Action = Callable[[], Awaitable[object]]

_AGAIN_AFTER = 1.5  # seconds. A person who still sees the ask or the failure then acts again.


class People:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.stories: list[Story] = []
        self.tasks: set[asyncio.Task[Any]] = set()  # what they do on the side
        self.to_repeat = 0  # how many of the next signals are sent twice
        self._openings: dict[str, Action] = {}
        warnings.simplefilter("ignore", ForkWarning)

    @property
    def active(self) -> list[Story]:
        return [story for story in self.stories if story.attended]

    def aside(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self.tasks.add(task := asyncio.create_task(work))
        return task

    async def live(self, story: Story, rng: random.Random, before_deciding: Callable[..., Any] | None = None) -> None:
        """Take one session from its start to its end, and sometimes a fork of it too."""
        session, watching = self.client.session(story.id, story.program), None
        if story.is_clerk:
            story.messages = [f"{number} {rng.getrandbits(24):x}" for number in range(rng.randint(1, 3))]
            if rng.random() < 0.5:
                watching = self.aside(viewer.watch(story, self.client.session(story.id)))
        elif story.program == "payables":
            story.batch = accounts.draw(story, rng)
        forks = rng.random() < 0.3 and story.name == story.id and (story.is_clerk or story.program == "order")
        await self._open(story, partial(self._start, story, session, rng))
        if story.batch:
            self.aside(accounts.be_the_bank(story, session, partial(self._signal, story)))
        view = await self._see_through(story, rng, before_deciding)
        if forks:
            await self._fork(story, session, rng.randint(1, int(view.checkpoint or 1)), rng)
        if watching:
            asyncio.get_running_loop().call_later(10, watching.cancel)  # it has had the whole journal for so long

    def look_again(self, story: Story) -> None:
        """A session that had ended may be back at an ask, in a store that has lost its end."""
        if not story.attended and not story.deleted:
            story.attended = True
            self.aside(self._see_through(story, random.Random(story.name)))

    async def rebuild(self, story: Story) -> None:
        with suppress(NotFound):  # no worker has seen it yet
            rebuilt = await patiently(story, partial(self.client.rebuild, story.id), unless=NotFound)
            story.errors.update(f"rebuild: {loss.what}" for loss in rebuilt.lost)

    async def _open(self, story: Story, opening: Action) -> None:
        story.attended, self._openings[story.name] = True, opening
        self.stories.append(story)
        await opening()

    async def _start(self, story: Story, session: Session, rng: random.Random) -> None:
        if not story.is_clerk:
            input = story.batch and accounts.as_input(story.batch)
            await self._signal(story, partial(session.start, input, message_id="start", wait=False))
        context = None if story.name == story.id else {"story": story.name}
        for text in story.messages + story.messages[:1]:  # the first is sent again at the end
            await self._signal(story, partial(session.send, text, message_id=text, context=context, wait=False))
            await asyncio.sleep(rng.random() * 0.3)

    async def _fork(self, source: Story, session: Session, at: int, rng: random.Random) -> None:
        story = Story(f"{source.id}-fork", f"{source.id}-fork", source.program, source)

        async def fork() -> None:
            if len(past := await session.checkpoints()) < at:
                raise NotFound("The store has yet to be rebuilt.")
            story.messages = source.messages[: sum(e.type == "received" for c in past[:at] for e in c.entries)]
            await session.fork(story.id, at, wait=False)

        await self._open(story, partial(self._signal, story, fork))
        await self._see_through(story, rng)

    async def _see_through(
        self, story: Story, rng: random.Random, before_deciding: Callable[..., Any] | None = None
    ) -> SessionView:
        session, resumed = self.client.session(story.id), 0.0
        while True:
            try:
                view = await patiently(story, session.view, unless=NotFound)
            except NotFound:  # the store has lost it, or its fork was refused for a source that the store had lost
                await asyncio.sleep(0.3)
                await self._openings[story.name]()
                continue
            said = [m for m in (view.state or {}).get("messages", []) if m["role"] == "user"]
            if view.status in ("done", "cancelled") or (view.status == "idle" and len(said) >= len(story.messages)):
                if story.end is None or story.end.checkpoint != view.checkpoint:
                    story.ended = time.monotonic()
                story.end, story.attended = view, False
                return view
            story.end = None
            if view.status == "failed" and time.monotonic() > resumed + _AGAIN_AFTER:
                story.failures.setdefault(view.error or "", resumed := time.monotonic())
                await self._signal(story, partial(self.client.session(story.id).resume, wait=False))
            if view.asks and before_deciding:
                await before_deciding(view.asks)
                before_deciding = None
                continue
            if story.batch:
                await accounts.attend(story.batch, session, view, partial(self._signal, story))
            else:
                await self._decide_those_due(story, view, rng)
            await asyncio.sleep(0.15)

    async def _decide_those_due(self, story: Story, view: SessionView, rng: random.Random) -> None:
        for ask in view.asks:
            if (ask.id, ask.asked_at) not in story.decisions:
                story.decisions[ask.id, ask.asked_at] = choose(story, view, ask, rng)
        due = (story.decisions[ask.id, ask.asked_at] for ask in view.asks)
        await asyncio.gather(*(self._decide(story, d) for d in due if d.due <= time.monotonic()))

    async def _decide(self, story: Story, decision: Decision) -> None:
        """One try. After an outage the ask is looked at again, since its id may have become another's."""

        async def send() -> None:
            with suppress(ThreadlineError):
                act = getattr(self.client.session(story.id), decision.verdict)
                await act(decision.ask, by=decision.by, wait=False, **decision.details)
                decision.accepted = min(decision.accepted, time.monotonic())

        decision.sent = min(decision.sent, time.monotonic())
        await self._signal(story, send)
        decision.due = time.monotonic() + _AGAIN_AFTER

    async def _signal(self, story: Story, send: Action) -> None:
        twice = self.to_repeat > 0
        self.to_repeat -= twice

        async def once() -> None:
            with suppress(Refused):  # as it should be, when an earlier try got through
                await patiently(story, send, unless=Refused)

        await asyncio.gather(*(once() for _ in range(1 + twice)))


async def patiently(story: Story, action: Callable[[], Awaitable[T]], unless: type | None = None) -> T:
    """Try until it works. An error that no outage explains is kept for the checker."""
    while True:
        try:
            return await action()
        except ThreadlineError as error:
            if type(error) is unless:
                raise
            # The bare kind is the server, refusing as it starts up. A rollback takes a program away for a while.
            if type(error) is not ThreadlineError and not isinstance(
                error, ServerUnavailable | StoreUnavailable | NotFound
            ):
                story.errors.add(repr(error))
            await asyncio.sleep(0.3)
