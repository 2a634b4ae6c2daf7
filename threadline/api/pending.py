"""Showing what was sent and not yet taken, or was refused. These read the store, and so block."""

from threadline.api.connection import Connection
from threadline.edges.store.sent import Outstanding
from threadline.logic.sent import deciding
from threadline.logic.views import SessionAsk, SessionView


def outstanding(client: Connection, session: str) -> Outstanding:
    with client.states.hold(session) as state:
        return client.store.sent.of(session, state)


def with_outstanding(view: SessionView, found: Outstanding) -> SessionView:
    return view.model_copy(update={"pending": found.pending, "refused": found.refused})


def asks_with_pending(client: Connection, asks: list[SessionAsk]) -> list[SessionAsk]:
    """Only the journals of sessions that may have something pending are read."""
    sessions = client.store.sent.open_in({ask.session for ask in asks})
    pending = {session: outstanding(client, session).pending for session in sessions}
    return [
        ask.model_copy(update={"pending": deciding(ask, pending[ask.session])}) if ask.session in pending else ask
        for ask in asks
    ]
