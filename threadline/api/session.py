"""`Session`: everything that one can do with one session."""

import asyncio
import warnings
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from pydantic import BaseModel

from threadline.api import opening, sending, stream, waiting
from threadline.api.connection import Connection, not_found, stored_head
from threadline.api.pending import with_outstanding
from threadline.api.sending import OutgoingSignal, Sent
from threadline.edges.store import Head
from threadline.errors import ForkWarning, NotFound, Refused
from threadline.journal.changes import expanded
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import IfBusy, OpenAsk
from threadline.journal.values import plain
from threadline.logic import forks, views
from threadline.logic.chat_form import read_conversation
from threadline.logic.engine import asks, events, signals
from threadline.logic.labels import Labels, checked, require
from threadline.logic.programs.program import Program
from threadline.logic.prompts import ModelInput, model_inputs
from threadline.logic.state import State, fold
from threadline.logic.typed.hints import Dataclass
from threadline.logic.typed.sent import as_input
from threadline.logic.views import CheckpointView, SessionView

if TYPE_CHECKING:
    from threadline.logic.spans import Span

T = TypeVar("T")
At = str | int  # a checkpoint's id

_MAX_ID_LENGTH = 200
ENDED = ("done", "cancelled", "idle")


class Session:
    """A handle on one session, from `Client.session`.

    Calls that act return the session's view once it rests, or at once with `wait=False`. They raise `Refused`, having
    changed nothing, where the session can't take them, and `NoWorker` if no worker is up for the client's
    `worker_timeout`. Calls that read need neither a worker nor the server, and raise `NotFound` if there is no such
    session.

    Attributes:
        id: The session's id, which is also its Temporal workflow's.
    """

    def __init__(
        self, client: Connection, id: str, program: Program | str | None = None, *, labels: Labels | None = None
    ) -> None:
        if not isinstance(id, str) or not 0 < len(id) <= _MAX_ID_LENGTH or not id.isprintable() or id != id.strip():
            raise Refused(
                f"{str(id)[:60]!r} can't be a session's id. "
                f"Use 1 to {_MAX_ID_LENGTH} printable characters, with no space at either end."
            )
        self.id, self.client, self._program = id, client, program
        self._labels, scope = checked(labels), client.store.scope
        if others := [key for key, value in scope.items() if self._labels.get(key, value) != value]:
            raise Refused(f"You are confined to the sessions with the label {others[0]}={scope[others[0]]}.")
        self._labels = checked({**self._labels, **scope})
        self.last_sent: Sent | None = None  # the signal that `wait` and `stream` follow
        self._own: str | None = None  # its id, until this handle has been told how its turn ended

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    # Starting and talking

    async def send(
        self,
        text: str,
        *,
        message_id: str | None = None,
        images: Sequence[str] = (),
        context: Mapping[str, Any] | None = None,
        if_busy: IfBusy = "queue",
        history: Sequence[Any] | None = None,
        pause_before: Sequence[str] | None = None,
        pause_after: Sequence[str] | None = None,
        by: str | None = None,
        wait: bool = True,
    ) -> SessionView:
        """Send an agent a message. The first one starts the session.

        Args:
            text: The message.
            message_id: A message whose id the session has seen is dropped, so that sending again is safe.
            images: Images to go with it, as https: or data: URLs.
            context: Values for `ctx.context`, which the model can't set.
            if_busy: During a turn, "queue" waits for its end, "steer" joins it before its next model call, and
                "interrupt" ends it.
            history: The conversation so far in Chat Completions form, for a session that has none.
            pause_before: Breakpoints: the graph steps or tools, or "model", to pause before.
            pause_after: Those to pause after.
            by: Who acts, for the journal. Default: the user who runs this process.
            wait: Whether to wait until the session rests.

        Returns:
            The view of this message's own turn, whatever others have sent.
        """
        if not isinstance(text, str) or not (text.strip() or images):
            raise Refused("A message needs some text.")
        if isinstance(images, str) or not all(str(url).startswith(("https://", "http://", "data:")) for url in images):
            raise Refused("`images` is a list of https: or data: URLs.")
        if if_busy not in get_args(IfBusy):
            raise Refused(f'`if_busy` is "queue", "steer" or "interrupt", not {str(if_busy)[:40]!r}.')
        signal = self._signal(
            "message",
            by,
            text=text,
            message_id=message_id,
            images=images or None,
            context=context,
            if_busy=None if if_busy == "queue" else if_busy,
            history=None if history is None else _conversation(history),
            **_pauses(pause_before, pause_after),
        )
        return await self._deliver(await self._open("agent"), signal, wait)

    async def start(
        self,
        input: Mapping[str, Any] | BaseModel | Dataclass | None = None,
        *,
        message_id: str | None = None,
        pause_before: Sequence[str] | None = None,
        pause_after: Sequence[str] | None = None,
        by: str | None = None,
        wait: bool = True,
    ) -> SessionView:
        """Run a graph. One that has finished keeps its state, and takes the input as an update.

        Args:
            input: Fields of the state, or an instance of its class.
            message_id: A start whose id the session has seen is dropped, so that sending again is safe.
            pause_before: Breakpoints: the graph steps or tools, or "model", to pause before.
            pause_after: Those to pause after.
            by: Who acts, for the journal. Default: the user who runs this process.
            wait: Whether to wait until the session rests.
        """
        given = _object("The input", {} if input is None else as_input(input))
        signal = self._signal("start", by, input=given, message_id=message_id, **_pauses(pause_before, pause_after))
        return await self._deliver(await self._open("graph"), signal, wait)

    # Deciding

    async def approve(
        self,
        ask: str | None = None,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        roles: Sequence[str] = (),
        seal: str | None = None,
        wait: bool = True,
    ) -> SessionView:
        """Approve an open ask.

        Args:
            ask: The ask's id. It may be left out when only one is open.
            by: Who acts, for the journal. Default: the user who runs this process.
            arguments: Those to run the tool with. They replace the model's, whole.
            roles: Those that the person has, for an ask that needs one.
            seal: The `seal` of the ask that the person saw. The decision is refused if that id is now another ask's.
            wait: Whether to wait until the session rests.
        """
        changed = None if arguments is None else _object("The arguments", arguments)
        return await self._decide("approve", ask, seal, by, roles, wait, arguments=changed)

    async def reject(
        self,
        ask: str | None = None,
        reason: str | None = None,
        *,
        by: str | None = None,
        roles: Sequence[str] = (),
        seal: str | None = None,
        wait: bool = True,
    ) -> SessionView:
        """Reject an open ask.

        Args:
            ask: The ask's id. It may be left out when only one is open.
            reason: Why, for the journal. For a tool's call, the model is told too.
            by: Who acts, for the journal. Default: the user who runs this process.
            roles: Those that the person has, for an ask that needs one.
            seal: The `seal` of the ask that the person saw. The decision is refused if that id is now another ask's.
            wait: Whether to wait until the session rests.
        """
        return await self._decide("reject", ask, seal, by, roles, wait, reason=reason)

    async def answer(
        self,
        ask: str | None = None,
        value: Any = ...,
        *,
        by: str | None = None,
        roles: Sequence[str] = (),
        seal: str | None = None,
        wait: bool = True,
    ) -> SessionView:
        """Answer an open ask with a value.

        Args:
            ask: The ask's id. It may be left out when only one is open.
            value: The answer, which is required. For an `unknown_outcome` ask, it is the result of the call.
            by: Who acts, for the journal. Default: the user who runs this process.
            roles: Those that the person has, for an ask that needs one.
            seal: The `seal` of the ask that the person saw. The decision is refused if that id is now another ask's.
            wait: Whether to wait until the session rests.
        """
        if value is ...:
            raise Refused("An answer needs a value: session.answer(ask_id, value), or session.answer(value=...).")
        return await self._decide("answer", ask, seal, by, roles, wait, value=value)

    async def _decide(
        self,
        name: str,
        ask: str | None,
        seal: str | None,
        by: str | None,
        roles: Sequence[str],
        wait: bool,
        **fields: Any,
    ) -> SessionView:
        def choose(state: State) -> OpenAsk:
            if ask is None and len(state.asks) != 1:
                open = list(state.asks)
                raise Refused(
                    f'Session "{self.id}" has {len(open)} open asks ({asks.listed(state)}). '
                    f"Say which: threadline {name} {self.id} {open[0]}"
                    if open
                    else f'Session "{self.id}" has no open ask. It is {state.status}.'
                )
            found = asks.find(state, ask or next(iter(state.asks)))
            asks.check_seal(found, found.seal if seal is None else seal)
            if found.count > 1 and name != "reject" and not by:  # or one person could be "dana" and then "root"
                raise Refused(f"Ask {found.id} needs {found.count} different approvers, so say who decides, with `by`.")
            return found

        fields["roles"] = ([roles] if isinstance(roles, str) else roles) or None
        head, chosen = await self._known(), await self._read(choose)
        return await self._deliver(head, self._signal(name, by, chosen.seal, ask=chosen.id, **fields), wait)

    async def notify(
        self, event: str, value: Any = None, *, message_id: str | None = None, by: str | None = None, wait: bool = True
    ) -> SessionView:
        """Answer the oldest `Wait` for an event. If there is none yet, the session keeps it until there is.

        Args:
            event: The event's name.
            value: What the wait gets.
            message_id: An event of this name whose id the session has seen is dropped.
            by: Who acts, for the journal. Default: the user who runs this process.
            wait: Whether to wait until the session rests.
        """
        signal = self._signal("notify", by, event=events.check_name(event), value=value, message_id=message_id)
        return await self._deliver(await (self._open(None) if self._program else self._known()), signal, wait)

    # Intervening

    async def edit(self, set: Mapping[str, Any], *, by: str | None = None, wait: bool = True) -> SessionView:
        """Set fields of the state, with no reducer.

        Args:
            set: The new values, by field. An agent's fields are `messages`, `context` and `agent`.
            by: Who acts, for the journal. Default: the user who runs this process.
            wait: Whether to wait until the session rests.
        """
        if not _object("An edit", set):
            raise Refused("An edit needs at least one field to set.")
        return await self._deliver(await self._known(), self._signal("edit", by, set=set), wait)

    async def resume(
        self,
        *,
        pause_before: Sequence[str] | None = None,
        pause_after: Sequence[str] | None = None,
        skip: bool = False,
        by: str | None = None,
        wait: bool = True,
    ) -> SessionView:
        """Go on after a failure or a breakpoint. Only what hasn't finished runs.

        Args:
            pause_before: New breakpoints, as in `send`. An empty list clears them.
            pause_after: Likewise.
            skip: Give up the items and undos that have failed, instead of trying them again.
            by: Who acts, for the journal. Default: the user who runs this process.
            wait: Whether to wait until the session rests.
        """
        signal = self._signal("resume", by, skip=skip or None, **_pauses(pause_before, pause_after))
        return await self._deliver(await self._known(), signal, wait)

    async def cancel(self, reason: str | None = None, *, by: str | None = None, wait: bool = True) -> SessionView:
        """End the turn. The session can be sent a new message, or started again.

        Args:
            reason: Why, for the journal.
            by: Who acts, for the journal. Default: the user who runs this process.
            wait: Whether to wait until the session rests.
        """
        return await self._deliver(await self._known(), self._signal("cancel", by, reason=reason), wait)

    async def fork(
        self,
        id: str,
        at: At | None = None,
        set: Mapping[str, Any] | None = None,
        *,
        pause_before: Sequence[str] | None = None,
        pause_after: Sequence[str] | None = None,
        by: str | None = None,
        wait: bool = True,
    ) -> "Session":
        """Branch from a checkpoint into a new session, which runs on from there.

        It gives a `ForkWarning`, before anything starts, if it may repeat an effect or undo one of the original's.

        Args:
            id: The new session's id, which must not be in use.
            at: The checkpoint's id. Default: the last.
            set: Fields to change in the fork first, as in `edit`.
            pause_before: Breakpoints: the graph steps or tools, or "model", to pause before.
            pause_after: Those to pause after.
            by: Who acts, for the journal. Default: the user who runs this process.
            wait: Whether to wait until the fork rests.

        Returns:
            A handle on the fork.
        """
        fork, head = Session(self.client, id), await self._known()
        seq = self._seq(head, at)
        changes = None if set is None else _object("An edit", set)
        signal = self._signal(
            "fork", by, source=self.id, checkpoint=seq, set=changes, **_pauses(pause_before, pause_after)
        )
        in_use = Refused(f'Session "{id}" exists already. A fork needs an id that is not in use.')
        if await fork._head(head.program):
            raise in_use
        if warning := forks.warning(self.id, await self.checkpoints(), seq):
            warnings.warn(warning, ForkWarning, stacklevel=2)
        labels = await asyncio.to_thread(self.client.store.labels.of, self.id)
        if not await asyncio.to_thread(self.client.store.reserve, id, head.program, head.task_queue, labels):
            raise in_use
        await fork._deliver(await stored_head(self.client, id), signal, wait)
        return fork

    # Reading, which needs neither a worker nor the server

    async def view(self) -> SessionView:
        """The session as it is now."""
        store = self.client.store

        def read(state: State) -> SessionView | None:
            shown = views.view(state) if state.seq else store.catalog.get(self.id)
            if shown is None or (shown.checkpoint and not state.seq):  # deleted or opened just now
                return None
            return with_outstanding(shown, store.sent.of(self.id, state))

        await self._stored()
        return await self._read(read) or await self.view()

    async def wait(self, timeout: float | None = None) -> SessionView:
        """Wait until the session rests.

        After a `send` or `start` whose turn this handle hasn't seen end, the view is of that turn.

        Args:
            timeout: In seconds. Default: none.

        Raises:
            TimeoutError: It hasn't rested by then. The session goes on.
        """
        if self.last_sent is None:
            await self._stored()
        own = self._own
        async with asyncio.timeout(timeout):
            try:
                shown = await waiting.until_rest(self.client, self.id, self.last_sent, own)
            except Refused:
                if self.last_sent and self.last_sent.id == own:
                    self._own = None
                self.last_sent = None
                raise
        if own == self._own and shown.status in ENDED:
            self._own = None
        return shown

    async def state(self, at: At | None = None) -> dict[str, Any]:
        """The state as plain JSON: a graph's fields, or an agent's `messages` and `context`.

        Args:
            at: A checkpoint's id. Default: now.
        """
        head = await self._stored()
        if at is None:
            return await self._read(views.values)
        past = self.client.store.scan(self.id, until=self._seq(head, at))
        return views.values(await asyncio.to_thread(fold, past))

    async def history(self, field: str | None = None) -> list[CheckpointView]:
        """What each checkpoint changed, oldest first.

        Args:
            field: Only the checkpoints that changed this field.
        """
        found = await asyncio.to_thread(list, views.history(await self.checkpoints()))
        if field is None:
            return found
        narrowed = [
            item.model_copy(update={"changes": [c for c in item.changes if c.field == field]}) for item in found
        ]
        fields = list(await self.state())
        if field not in fields and not any(item.changes for item in narrowed):
            raise NotFound(f'Session "{self.id}" has no field "{field}". Its fields are: {", ".join(fields)}.')
        return [item for item in narrowed if item.changes]

    async def checkpoints(self) -> list[Checkpoint]:
        """The journal itself, with every value written out."""
        await self._stored()
        return await asyncio.to_thread(expanded, self.client.store.scan(self.id))

    async def prompts(self) -> list[ModelInput]:
        """Exactly what the model was given at each call of an agent."""
        return await asyncio.to_thread(list, model_inputs(await self.checkpoints()))

    async def trace(self) -> list["Span"]:
        """The session's spans, computed from its journal."""
        from threadline.edges.export.settings import trace_options
        from threadline.logic.spans import trace

        return await asyncio.to_thread(trace, await self.checkpoints(), self.client.tracing or trace_options())

    async def stream(self, cursor: str | None = None, *, follow: bool = False) -> AsyncIterator[stream.StreamEvent]:
        """Text, steps and asks as they happen, until the session rests.

        After `send` or `start` with `wait=False`, it leaves out other senders' turns, unless it follows.

        Args:
            cursor: Begin after the event that carried this. Default: with the latest turn.
            follow: Go on for ever, through rests.
        """
        if self.last_sent is None and not follow:
            await self._stored()
        elif self._labels:
            await self._require_labels(await asyncio.to_thread(self.client.store.head, self.id))
        client = self.client.acting_for(self._labels, self.client.verified)  # another may yet open it
        async for event in stream.events(client, self.id, cursor, self.last_sent, self._own, follow):
            yield event

    # Plumbing

    def _signal(self, name: str, by: str | None, seal: str | None = None, /, **fields: Any) -> OutgoingSignal:
        verified = self.client.verified or None
        return OutgoingSignal.of(name, by, seal, labels=self._labels or None, verified=verified, **fields)

    async def _require_labels(self, head: Head | None) -> None:
        if head and self._labels:
            require(self.id, await asyncio.to_thread(self.client.store.labels.of, self.id), self._labels)

    async def _stored(self) -> Head:
        head = await stored_head(self.client, self.id, self._labels)
        await self._require_labels(head)
        return head

    async def _read(self, reader: Callable[[State], T]) -> T:
        def read() -> T:
            with self.client.states.hold(self.id) as state:
                return reader(state)

        return await asyncio.to_thread(read)

    async def _head(self, program: str | None = None) -> Head | None:
        head = await asyncio.to_thread(self.client.store.head, self.id)
        if not (head and (head.seq or self.last_sent)):
            head = await sending.recover(self.client, self.id, program)
        await self._require_labels(head)
        return head

    async def _known(self) -> Head:
        head = await self._head()
        if head is None:
            raise await asyncio.to_thread(not_found, self.client, self.id, self._labels)
        return head

    def _seq(self, head: Head, at: At | None) -> int:
        text = str(head.seq if at is None else at)
        if not (text.isascii() and text.isdigit() and len(text) < 12 and 1 <= int(text) <= head.seq):
            known = f"Its checkpoints are 1 to {head.seq}" if head.seq else "It has none yet"
            raise NotFound(f'Session "{self.id}" has no checkpoint {text[:40]}. {known}.')
        return int(text)

    async def _open(self, kind: str | None) -> Head:
        """The session's head, after claiming its id if it is new."""
        program = self._program
        name = program.name if isinstance(program, Program) else program
        head = await self._head(name)
        if head is None:
            head = await opening.claim(self.client, self.id, program, kind, self._labels)
            await self._require_labels(head)
        if name not in (None, head.program):
            raise Refused(f'Session "{self.id}" runs "{head.program}", not "{name}". Choose another id.')
        return head

    async def _deliver(self, head: Head, signal: OutgoingSignal, wait: bool) -> SessionView:
        sent, starts = self.last_sent, signal.name in ("message", "start")
        new = not head.seq and sent is None

        def check(state: State) -> bool:
            """Returns whether this handle's own turn has yet to end."""
            # Where this handle's last signal is still on its way, only the worker can judge the next.
            if signal.sent.id not in state.signals and (sent is None or sent.id in state.signals):
                signals.check(state, signal.name)
            turn = state.senders.by_signal.get(self._own or "")
            return turn is None or not turn.ended

        unfinished = not head.seq or await self._read(check)
        try:
            self.last_sent = await sending.send(self.client, self.id, head, signal, new)
        except BaseException:
            if new:
                await asyncio.to_thread(self.client.store.release, self.id)
            raise
        self._own = signal.sent.id if starts else self._own if unfinished else None
        if wait:
            return await self.wait()
        try:
            shown = await self.view()
        except NotFound:  # refused already, which `wait` will tell
            shown = SessionView(id=self.id, program=head.program)
        if not starts:
            return shown
        id, journal = signal.sent.id, self.client.store.scan(self.id)

        def if_taken(state: State) -> SessionView | None:
            if id not in state.signals:
                return None
            return with_outstanding(views.senders_view(state, id, journal), self.client.store.sent.of(self.id, state))

        if own := await self._read(if_taken):
            return own
        status = "running" if shown.status in ENDED else shown.status
        return shown.model_copy(update={"status": status, "reply": None, "output": None, "blocked": False})


def _pauses(before: Sequence[str] | None, after: Sequence[str] | None) -> dict[str, list[str]]:
    """An empty list is sent, since it clears. An empty name stands for one on the command line."""
    given = {"pause_before": before, "pause_after": after}
    listed = {key: [names] if isinstance(names, str) else names for key, names in given.items() if names is not None}
    return {key: [name for name in names if name != ""] for key, names in listed.items()}


def _conversation(history: object) -> Any:
    """Checked here too, so that a wrong one claims no id and needs no worker."""
    try:
        given = plain(history)
    except ValueError as error:
        raise Refused(f"The history can't be sent as JSON: {error}.") from None
    return given if read_conversation(given) else None


def _object(what: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Refused(f'{what} must be a JSON object, such as {{"name": "value"}}.')
    return value
