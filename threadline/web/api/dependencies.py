"""What a route is given: the client, and who is acting."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from threadline.api.client import Client


async def _client(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


ClientDep = Annotated[Client, Depends(_client)]


@dataclass(frozen=True)
class Actor:
    by: str | None
    roles: list[str]


def actor(request: Request, by: str | None = None, roles: list[str] | None = None) -> Actor:
    """Who the journal will say acted. Every route asks here. What the caller claims is taken as given."""
    return Actor(" ".join((by or "").split()) or None, roles or [])
