"""Claiming the id of a new session, for a program that can take its first signal."""

import asyncio

from threadline.api.connection import Connection, offered_definition, stored_head
from threadline.edges.store import Head
from threadline.errors import NotFound, Refused
from threadline.logic.labels import Labels
from threadline.logic.programs.program import Program


async def claim(
    client: Connection, session: str, program: Program | str | None, kind: str | None, labels: Labels
) -> Head:
    """The head is another sender's if that one came first.

    kind: that of the programs which take the signal. None for any.
    """
    is_known = isinstance(program, Program)
    served = () if is_known else await asyncio.to_thread(client.store.programs.served, client.task_queue)
    if program is None:
        known = f" Known programs: {', '.join(served)}." if served else ""
        raise NotFound(f'Session "{session}" is new, so it needs a program: give one with --program NAME.{known}')
    found: str | None
    if isinstance(program, Program):
        name, found = program.name, program.kind
    else:  # if no worker has ever been up, there is nothing to check the name against
        name, found = program, (await offered_definition(client, program)).kind if served else kind
    if kind not in (found, None):
        way = f"send {session} TEXT --program {name}" if found == "agent" else f"start {session} {name} --input JSON"
        raise Refused(f'"{name}" is {"an agent" if found == "agent" else "a graph"}. Use: threadline {way}')
    await asyncio.to_thread(client.store.reserve, session, name, client.task_queue, labels)
    return await stored_head(client, session)
