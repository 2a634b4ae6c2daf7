"""Getting a signal to a session's workflow, and starting a run if it has none."""

import asyncio
import logging
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from threadline.api.connection import Connection
from threadline.edges import settings
from threadline.edges.steps import messages as m
from threadline.edges.store import Head
from threadline.edges.temporal.connection import reaching
from threadline.errors import Refused, ServerUnavailable, StoreError, StoreUnavailable, ThreadlineError, Unconfirmed
from threadline.journal import formats, tags
from threadline.journal.packing import MAX_VALUE_BYTES, pack
from threadline.journal.values import dumps, loads, plain
from threadline.logic.engine.facts import SEALED, signal_id
from threadline.logic.misfits import looks_wrong
from threadline.logic.sent import SentSignal, check_decision, described
from threadline.logic.typed import sent

if TYPE_CHECKING:
    from temporalio.client import WorkflowExecutionDescription

log = logging.getLogger("threadline")

_LINK_FORMAT = 2
_RECEIPTED = ("message", "start", "edit", "fork", "notify", "import")
_TYPED = ("input", "set", "arguments", "value")  # a signal has one of them at most


@dataclass(frozen=True)
class Sent:
    id: str  # as the journal will know it
    receipt: str  # as a refusal will


@dataclass(frozen=True)
class OutgoingSignal:
    """A signal that is ready to go. Making one checks all that needs no session."""

    name: str
    text: str
    large: dict[str, bytes]
    sent: Sent
    features: dict[str, int]  # those that it uses of formats after the first, each with its format
    shown: SentSignal  # what readers are told of it until a worker takes it
    untyped: "OutgoingSignal | None" = None  # the same with its JSON alone, which is all that release 1.0 takes

    @classmethod
    def of(
        cls, name: str, by: str | None, seal: str | None = None, /, *, id_prefix: str = "", **fields: Any
    ) -> "OutgoingSignal":
        id = id_prefix + uuid.uuid4().hex + (f"{SEALED}{seal}" if seal else "")
        stamp = {"id": id, "by": by or settings.user_name(), "at": datetime.now(UTC).isoformat()}
        given = {key: value for key, value in fields.items() if value is not None or key == "value"}
        try:
            document = plain(given | stamp | ({"receipt": True} if name in _RECEIPTED else {}))
            exact = next(
                (sent.exact_form(given[key], document[key], key != "value") for key in _TYPED if key in given), None
            )
        except ValueError as error:
            raise Refused(f"The {name} can't be sent as JSON: {error}.") from None
        if (size := len(dumps(document).encode())) > MAX_VALUE_BYTES:
            raise Refused(
                f"The {name} is {size} bytes, and the limit is {MAX_VALUE_BYTES} (32 MiB). Send a reference to it."
            )
        shown = described(name, document, seal)
        untyped = cls._packed(name, document, shown)
        return replace(cls._packed(name, document | {"exact": exact}, shown), untyped=untyped) if exact else untyped

    @classmethod
    def _packed(cls, name: str, document: dict[str, Any], shown: SentSignal) -> "OutgoingSignal":
        packed, large = pack(document)
        if features := formats.newer_features(formats.signal_features(name, document)):
            packed = packed | {formats.SIGNAL_STAMP: max(features.values())}
        return cls(name, dumps(packed), large, Sent(signal_id(name, document, ""), document["id"]), features, shown)


async def send(client: Connection, session: str, head: Head, signal: OutgoingSignal, new: bool) -> Sent:
    """new: history has just been found to hold no checkpoint of the session, so no worker need look."""
    caller = _traceparent()

    def prepare(namespace: str) -> str:
        nonlocal signal
        client.store.identity.require_namespace(namespace)
        if signal.untyped and any(w.format < tags.FORMAT for w in client.store.workers.live(head.task_queue)):
            signal = signal.untyped
        if signal.features:
            _require_readers(client, head.task_queue, signal)
        # A link is not worth a signal that an older worker would use up.
        if caller and client.store.workers.reads(head.task_queue, _LINK_FORMAT):
            stamp = {formats.SIGNAL_STAMP: max([_LINK_FORMAT, *signal.features.values()])}
            signal = replace(signal, text=dumps(loads(signal.text) | {"traceparent": caller} | stamp))
        if signal.large:
            client.store.put_large(session, signal.large)
        return client.store.identity.id()

    start = m.Start(threadline=1, store=await asyncio.to_thread(prepare, await client.gateway.namespace()), new=new)
    announcing = asyncio.ensure_future(_announce(client, session, signal))
    try:
        await asyncio.shield(announcing)
    except asyncio.CancelledError:  # its thread writes all the same, and what was never sent must not show as pending
        with suppress(ThreadlineError):
            await announcing
            await asyncio.to_thread(client.store.sent.forget, [signal.sent.receipt])
        raise
    try:
        await client.gateway.signal(session, head, signal.name, signal.text, start)
    except BaseException as error:
        unsure = isinstance(error, ServerUnavailable) or not isinstance(error, ThreadlineError)
        with suppress(StoreError):
            sent, id = client.store.sent, signal.sent.receipt
            await asyncio.to_thread(lambda: sent.doubt(id) if unsure else sent.forget([id]))
        if isinstance(error, ServerUnavailable):
            raise Unconfirmed(f"{error} The {signal.shown.what} may not have arrived.") from error
        raise
    return signal.sent


def _traceparent() -> str | None:
    """The caller's current span. Where OpenTelemetry isn't loaded there is none, and commands needn't load it."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")


async def _announce(client: Connection, session: str, signal: OutgoingSignal) -> None:
    """Tell every reader that the signal is on its way. Raises Refused for a decision that comes second."""
    shown, sent = signal.shown, client.store.sent

    def add(checked: bool = True) -> None:
        if signal.name == "fork":
            return sent.add(shown.values["source"], signal.sent.id, shown.model_copy(update={"fork": session}))
        with client.states.hold(session) as state:
            if checked and (ask := state.asks.get(shown.ask or "")) and ask.seal == shown.seal:
                judged = shown.model_copy(update={"looks_wrong": looks_wrong(state, ask, shown)})
                sent.add_decision(state, judged, lambda pending: check_decision(ask, pending, shown))
            elif signal.sent.id not in state.signals:
                sent.add(session, signal.sent.id, shown)
        return None

    try:
        await asyncio.to_thread(add)
    except Refused:  # unless the first has been lost
        from threadline.edges.temporal.lost_signals import settle

        # A store that is behind history can't say what is pending. This signal has a worker mend it.
        await asyncio.to_thread(add, await settle(client.store, client.states, session, client.gateway.given_to))
    except StoreUnavailable as error:  # it is full, say. Temporal keeps the signal until a worker can write.
        log.warning("%s The %s is sent, though it won't show as pending.", error, shown.what)


def _require_readers(client: Connection, task_queue: str, signal: OutgoingSignal) -> None:
    """The first release uses up a signal that it can't read, and later ones would hold the session up over it."""
    for worker in client.store.workers.live(task_queue):
        if unknown := sorted(name for name, needed in signal.features.items() if needed > worker.format):
            raise Refused(
                f"Nothing was sent: {unknown[0]} needs format {signal.features[unknown[0]]}, and a worker on task "
                f'queue "{task_queue}" ({worker.name}) reads up to format {worker.format}. Upgrade or stop it first.'
            )


async def describe(client: Connection, session: str) -> "WorkflowExecutionDescription | None":
    return await client.gateway.describe(session)


async def recover(client: Connection, session: str, program: str | None) -> Head | None:
    """For an id of which the store has no checkpoint. A session that only history has must not start again empty."""
    from threadline.edges.temporal.restore import restore

    found = await describe(client, session)
    if found is None:
        return await asyncio.to_thread(client.store.head, session)
    await asyncio.to_thread(client.store.identity.require_namespace, client.temporal.namespace)
    with reaching(client.temporal.service_client.config.target_host):
        await restore(client.store.whole, client.temporal, session, found.task_queue)
    head = await asyncio.to_thread(client.store.head, session)
    if head is None and found.close_time is None and program not in (None, found.workflow_type):
        served = await asyncio.to_thread(client.store.programs.served, found.task_queue)
        if found.workflow_type not in served:
            user = "" if client.store.scope else f" by a running {found.workflow_type} workflow"
            raise Refused(f'The id "{session}" is in use{user}. Choose another.')
    return head
