"""What a route is given: the client, the session, and who is acting."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qs, unquote

from fastapi import Depends, HTTPException, Path, Query, Request
from fastapi.dependencies.models import Dependant

from threadline.api.client import Client
from threadline.api.session import Session
from threadline.errors import Refused
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief
from threadline.logic.engine.votes import person
from threadline.logic.labels import Labels, parsed
from threadline.web.site import site_of
from threadline.web.visitor import visitor_of


async def check_query(request: Request) -> None:
    """FastAPI would ignore a misspelt filter, take the last of two, and read bad UTF-8 as U+FFFD."""
    try:
        given = parse_qs(request.scope["query_string"].decode("ascii"), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise HTTPException(422, "The query must be UTF-8, percent-encoded.") from None
    known = sorted(set(_query_names(request.scope["route"].dependant)))
    for name, values in given.items():
        if name not in known:
            raise HTTPException(422, f'This route has no parameter "{brief(name, 40)}". It takes: {", ".join(known)}.')
        if len(values) > 1 and name != "label":
            raise HTTPException(422, f'The parameter "{name}" takes one value, and was given {len(values)}.')


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_names(inner)


async def _client(request: Request) -> Client:
    return site_of(request).client


ClientDep = Annotated[Client, Depends(_client)]


async def _labels(
    label: Annotated[list[str] | None, Query(description="A label of the session's, as KEY=VALUE. Repeatable.")] = None,
) -> Labels:
    try:
        return parsed(label or ())
    except Refused as error:
        raise HTTPException(422, str(error)) from None


LabelsDep = Annotated[Labels, Depends(_labels)]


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
    """Who the journal will say acted. Every route asks here. A claim counts only from one who has not signed in.

    approving: the ask that the caller approves or answers.
    """
    name, visitor = " ".join((by or "").split()), visitor_of(request)
    if visitor.verified:
        if name and person(name) != person(visitor.name):
            raise HTTPException(403, f"You act as {visitor.name}, and can't as {brief(name, 60)}. Leave `by` out.")
        if lacking := [role for role in roles or () if role not in visitor.roles]:
            raise HTTPException(403, f'{visitor.name} lacks the role "{brief(lacking[0], 60)}". Leave `roles` out.')
        return Actor(visitor.name, visitor.roles)
    if approving and approving.count > 1 and not name:  # or one person could count with a name, and again with none
        raise Refused(f"Ask {approving.id} needs {approving.count} different approvers, so say who decides, with `by`.")
    return Actor(name or None, roles or [])
