"""What a route is given: the client, the session, and who is acting."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Path, Query, Request

from threadline.api.client import Client
from threadline.api.session import Session
from threadline.errors import Refused
from threadline.journal.records import OpenAsk


async def _client(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


ClientDep = Annotated[Client, Depends(_client)]


def checked_session(client: Client, id: str) -> Session:
    try:
        return client.session(id)
    except Refused as error:
        raise HTTPException(422, str(error)) from None


async def _session(
    client: ClientDep,
    id: Annotated[str, Path(description="The session's id, percent-encoded, or `-` with `session` in the query.")],
    session: Annotated[
        str | None, Query(description="The id, where a client or a proxy would rewrite it in a path, as it does `..`.")
    ] = None,
) -> Session:
    if session is not None and id != "-":
        raise HTTPException(422, "With `session` in the query, the id in the path must be `-`.")
    return checked_session(client, unquote(id, errors="surrogateescape") if session is None else session)


SessionDep = Annotated[Session, Depends(_session)]


@dataclass(frozen=True)
class Actor:
    by: str | None
    roles: list[str]

    @property
    def name(self) -> str:
        """`Session` would default to the user who runs the server, who had no part in it."""
        return self.by or "http"


def actor(
    request: Request, by: str | None = None, roles: list[str] | None = None, approving: OpenAsk | None = None
) -> Actor:
    """Who the journal will say acted. Every route asks here. What the caller claims is taken as given.

    approving: the ask that the caller approves or answers.
    """
    name = " ".join((by or "").split())
    if approving and approving.count > 1 and not name:  # or one person could count with a name, and again with none
        raise Refused(f"Ask {approving.id} needs {approving.count} different approvers, so say who decides, with `by`.")
    return Actor(name or None, roles or [])
