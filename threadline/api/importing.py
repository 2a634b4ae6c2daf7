"""Opening one session from what another framework has stored, at most once."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from shlex import quote
from typing import Any, Literal

from threadline.api import opening, sending, waiting
from threadline.api.connection import Connection
from threadline.api.sending import OutgoingSignal, Sent
from threadline.edges.store import Head
from threadline.errors import Refused
from threadline.journal.values import fingerprint, plain
from threadline.logic.labels import Labels, require
from threadline.logic.state import State

# unchanged and changed: it was imported before, and that is how the source's copy compares now.
Arrival = Literal["imported", "unchanged", "changed"]

_MARK = "import:"  # begins the signal's id, which is how a journal tells what it was opened from


@dataclass(frozen=True)
class Import:
    session: str
    program: str
    labels: Labels
    signal: OutgoingSignal
    mark: str  # the same for the same content

    @classmethod
    def of(
        cls, session: str, program: str, framework: str, saved: Any, context: Mapping[str, Any], labels: Labels
    ) -> "Import":
        """Raises Refused for what is too large, or isn't JSON. It blocks, for as long as packing takes."""
        try:
            content = plain({"saved": saved, "context": context})
        except ValueError as error:
            raise Refused(f"It can't be sent as JSON: {error}.") from None
        mark = f"{_MARK}{fingerprint(content)[:24]}:"
        try:
            signal = OutgoingSignal.of(
                "import", None, id_prefix=mark, framework=framework, labels=labels or None, **content
            )
        except Refused as error:
            raise Refused(str(error).replace("Send a reference to it.", "Shorten it at the source.")) from None
        return cls(session, program, labels, signal, mark)


async def preview(client: Connection, wanted: Import) -> Arrival:
    """What `deliver` would do, as far as the store can tell. Raises Refused."""
    head = await asyncio.to_thread(client.store.head, wanted.session)
    if head and head.seq:
        return await asyncio.to_thread(_compare, client, head, wanted)
    if head:
        await asyncio.to_thread(_on_its_way, client, head, wanted)
    return "imported"


async def deliver(client: Connection, wanted: Import) -> Arrival:
    """Returns once the session rests. Raises Refused if the id is another session's, or the import fails."""
    session = wanted.session
    head = await asyncio.to_thread(client.store.head, session)
    if not (head and head.seq):
        head = await sending.recover(client, session, wanted.program)
    head = head or await opening.claim(client, session, wanted.program, None, wanted.labels)
    if not head.seq:
        sent = await _send(client, head, wanted)
        try:
            await waiting.until_rest(client, session, sent, None)
        except Refused:
            opened = await asyncio.to_thread(client.store.head, session)
            if not (opened and opened.seq):
                raise
        else:
            found = await asyncio.to_thread(_compare, client, head, wanted)
            return "imported" if found == "unchanged" else found
    if await asyncio.to_thread(_is_unfinished, client, session):
        await waiting.until_rest(client, session, None, None)
    return await asyncio.to_thread(_compare, client, head, wanted)


async def _send(client: Connection, head: Head, wanted: Import) -> Sent:
    """Or follow the signal of an import that was stopped, if the server has it."""
    earlier = await asyncio.to_thread(_on_its_way, client, head, wanted)
    if earlier:
        run = await sending.describe(client, wanted.session)
        if run and run.close_time is None:
            return Sent(earlier[-1], earlier[-1])
        await asyncio.to_thread(client.store.sent.forget, earlier)
    try:
        return await sending.send(client, wanted.session, head, wanted.signal, new=not earlier)
    except Refused:  # after any other error the server may have it, and a later import takes the claim over
        await asyncio.to_thread(client.store.release, wanted.session)
        raise


def _on_its_way(client: Connection, head: Head, wanted: Import) -> list[str]:
    """The ids of the imports that were sent to a session with no checkpoint. Raises Refused if it is another's."""
    pending = client.store.sent.of(wanted.session, State()).pending
    if head.program != wanted.program or any(sent.signal != "import" for sent in pending):
        raise _in_use(wanted.session, head)
    require(wanted.session, client.store.labels.of(wanted.session), wanted.labels)
    return [sent.id for sent in pending]


def _is_unfinished(client: Connection, session: str) -> bool:
    with client.states.hold(session) as state:
        return state.status == "running" and _is_untouched(state)


def _is_untouched(state: State) -> bool:
    return all(id.startswith(_MARK) for id in state.signals)


def _compare(client: Connection, head: Head, wanted: Import) -> Arrival:
    session = wanted.session
    with client.states.hold(session) as state:
        taken = [id for id, refusal in state.signals.items() if id.startswith(_MARK) and refusal is None]
        if not taken or state.program != wanted.program or state.forked:
            raise _in_use(session, head)
        require(session, state.labels, wanted.labels)
        if state.status == "failed" and _is_untouched(state):
            raise Refused(
                f"Its session was opened, and failed. {state.error}\n"
                f"  Or, to import it afresh, first run: threadline delete {quote(session)}"
            )
    return "unchanged" if taken[0].startswith(wanted.mark) else "changed"


def _in_use(session: str, head: Head) -> Refused:
    return Refused(
        f'The id "{session}" belongs to an unrelated session of "{head.program}". '
        "Import it under another id, with --only and --prefix."
    )
