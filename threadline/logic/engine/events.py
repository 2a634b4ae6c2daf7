"""Events from outside. One answers the oldest wait for its name, or is kept until there is one."""

from typing import Any

from threadline.errors import Refused
from threadline.journal import entries as e
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief, clean, dumps
from threadline.logic.engine import asks
from threadline.logic.engine.draft import Draft
from threadline.logic.waits import Mailbox

MAX_NAME = 200
MAX_KEPT, MAX_KEPT_OF_A_NAME, MAX_KEPT_SIZE = 10_000, 1000, 32 * 1024 * 1024


def check_name(name: object) -> str:
    """Raises Refused."""
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable() or name != name.strip():
        raise Refused(
            f"{brief(repr(name), 60)} can't name an event. "
            f"Use 1 to {MAX_NAME} printable characters, with no space at either end."
        )
    return name


def notify(draft: Draft, event: e.Notified) -> None:
    """Raises Refused, having written at most the ends of waits whose deadlines it missed."""
    state = draft.state
    while waiting := state.waits.by_event.get(check_name(event.event)):
        ask = state.waits.ask(next(iter(waiting)))
        if asks.expire_before(draft, ask, event.sent_at):
            continue
        try:
            asks.act(draft, ask, _as_answer(draft, ask, event, signal=event.signal))
        except Refused as refusal:  # the journal gets it whole, as it does one that was kept
            draft.emit(event)
            draft.emit(e.EventRefused(number=state.mailbox.received, ask=ask.id, reason=clean(str(refusal))))
        return
    if limit := _passed_limit(state.mailbox, event):
        raise Refused(
            f'Nothing in session "{state.session}" waits for "{event.event}", and it keeps {limit} already. '
            "This one was not kept. Send it again once the session waits for it."
        )
    draft.emit(event)


def _passed_limit(mailbox: Mailbox, event: e.Notified) -> str | None:
    if len(mailbox.by_name.get(event.event, ())) >= MAX_KEPT_OF_A_NAME:
        return f"{MAX_KEPT_OF_A_NAME:,} events of that name"
    if len(mailbox.names) >= MAX_KEPT:
        return f"{MAX_KEPT:,} events"
    return "32 MiB of events" if mailbox.size + len(dumps(event.value)) > MAX_KEPT_SIZE else None


def take_kept(draft: Draft, ask: OpenAsk) -> None:
    """Answer a wait that has just opened with the oldest kept event that fits."""
    for number, event in list(draft.state.mailbox.by_name.get(ask.event or "", {}).items()):
        try:
            answer = _as_answer(draft, ask, event, number=number)
        except Refused as refusal:
            draft.emit(e.EventRefused(number=number, ask=ask.id, reason=clean(str(refusal))))
        else:
            asks.act(draft, ask, answer)
            return


def _as_answer(
    draft: Draft, ask: OpenAsk, event: e.Notified, signal: str | None = None, number: int | None = None
) -> e.Decided:
    value = asks.checked_answer(draft, ask, event.value, event.exact)
    sender: dict[str, Any] = {**event.sender, "traceparent": event.traceparent}
    return e.Decided(ask=ask.id, verdict="answer", value=value, event=number, signal=signal, **sender)
