"""Checking one session's journal against itself and against Temporal's history."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

from threadline.api.client import Client
from threadline.api.connection import stored_head
from threadline.diagnosis.damage import Audit, broken_invariants
from threadline.diagnosis.findings import Finding
from threadline.edges.store import Store
from threadline.edges.temporal.connection import address, reaching
from threadline.errors import SettingError, ThreadlineError
from threadline.journal.records import Record

__all__ = ["verify"]

_PATIENCE = 30.0  # seconds for one session's history


@dataclass(frozen=True)
class History:
    """What Temporal's history holds of a session."""

    hashes: dict[int, str]  # by checkpoint
    problem: str | None = None  # why the server gave no answer
    split_after: int | None = None  # the checkpoint from which the session went on in two ways


class Verdict(Record):
    """The findings of `verify`, and how much it could check."""

    session: str
    checkpoints: int
    in_history: int  # how many of them history still holds
    history_problem: str | None
    findings: list[Finding]


async def verify(client: Client, session: str) -> list[Finding]:
    """What is wrong with a session's chain of hashes, large values, invariants and, if the server answers, history.

    Args:
        client: Reads the store and the server.
        session: The session's id.
    """
    return (await examine(client, session)).findings


async def examine(client: Client, session: str) -> Verdict:
    """As `verify`, and also says how much of the journal history still holds."""
    await stored_head(client, client.session(session).id)
    history = await read_history(client, session)
    checked = await asyncio.to_thread(audit, client.store, session)
    findings = [
        *checked.damage,
        *checked.against(history.hashes, history.split_after),
        *broken_invariants(checked.journal),
    ]
    findings.sort(key=lambda found: int(found.checkpoint))
    return Verdict(
        session=session,
        checkpoints=checked.last,
        in_history=len(history.hashes),
        history_problem=history.problem,
        findings=findings,
    )


def audit(store: Store, session: str) -> Audit:
    """Check a journal against its own hashes. It blocks."""
    head = store.head(session)
    created = store.catalog.created([session]).get(session, 0)
    checked = Audit(session, head.program if head else "", datetime.fromtimestamp(created, UTC))
    if head:
        checked.read(store.rows(session, until=head.seq), store.large, head.seq, head.hash)
    return checked


async def read_history(client: Client, session: str) -> History:
    """Read this before the store. A running session's store may be ahead of its history, and never behind."""
    from threadline.edges.temporal.trail import read_trail

    try:
        async with asyncio.timeout(_PATIENCE):
            temporal = await client.reach()
            with reaching(address()):
                trail = await read_trail(temporal, session)
                return History({encoded.seq: encoded.hash for encoded in trail.chain}, split_after=trail.split_after)
    except SettingError:
        raise
    except ThreadlineError as error:
        return History({}, str(error))
    except TimeoutError:
        return History({}, f"The Temporal server didn't answer within {_PATIENCE:g} seconds.")
