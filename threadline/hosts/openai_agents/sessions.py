"""The `Session` that an inner run is given. A replay reads it as the run first did, and adds nothing twice.

It may be shared, or be in memory and have died with its worker. So each item is noted before it is added, and a
replay looks for it there.
"""

from typing import Any, NamedTuple

from agents import OpenAIConversationsSession, Session
from agents.memory.session import is_openai_responses_compaction_aware_session
from agents.run_internal.session_persistence import _session_add_items, _session_get_items

from threadline.errors import DefinitionError
from threadline.hosts.openai_agents.items import as_item
from threadline.hosts.openai_agents.places import Place
from threadline.journal.values import fingerprint

_ALL = 2**31 - 1  # with no limit, a session applies its own


class Write(NamedTuple):
    kind: str  # what is the same in a replay, even if the input isn't
    item: str  # its fingerprint
    alike: int  # how many with that fingerprint were there before it


async def get_items(place: Place, session: Session, *limit: Any, **given: Any) -> Any:
    items = await _session_get_items(session, *limit, **given)
    if place.is_main or not given.get("for_run_input"):
        return items
    scope, writes = await place.locate(), place.turn.progress.writes
    if scope not in writes:
        return items
    if (earlier := writes[scope]) is None:
        raise DefinitionError(
            f"A run with a {type(session).__name__} as its `session` is being replayed. That session doesn't keep "
            "items as they were added, so they would be added twice. Cancel the turn, and give the run another kind."
        )
    held = await _held(session, given.get("wrapper"))
    marks = _marks(held)
    found = [write for form in earlier if (write := Write(*form))[1:] in marks]
    place.unmet_writes, writes[scope] = found, [list(write) for write in found]
    if not found:
        return items
    history = held[: marks.index(found[0][1:])]
    return history[max(0, len(history) - given["limit"]) :] if given.get("limit") is not None else history


async def add_items(place: Place, session: Session, items: list[Any], **given: Any) -> Any:
    if place.is_main:
        return await _session_add_items(session, items, **given)
    if not (items := [item for item in items if not _meet(place, item)]):
        return None
    scope, turn = await place.locate(), place.turn
    earlier = turn.progress.writes.get(scope, [])
    is_opaque = isinstance(session, OpenAIConversationsSession) or is_openai_responses_compaction_aware_session(session)
    if earlier is None or is_opaque:
        turn.progress.writes[scope] = None
        await turn.save()
        return await _session_add_items(session, items, **given)
    held = await _held(session, given.get("wrapper"))
    wanted = _marks(held + items)
    new = zip(items, wanted[len(held) :], strict=True)
    turn.progress.writes[scope] = earlier + [[_kind(item), *mark] for item, mark in new]
    await turn.save()
    result = await _session_add_items(session, items, **given)
    if not set(wanted) <= set(_marks(await _held(session, given.get("wrapper")))):
        turn.progress.writes[scope] = None
        await turn.save()
    return result


async def _held(session: Session, wrapper: Any) -> list[Any]:
    return await _session_get_items(session, _ALL, wrapper=wrapper)


def _marks(items: list[Any]) -> list[tuple[str, int]]:
    seen: dict[str, int] = {}
    marks = []
    for item in items:
        name = fingerprint(as_item(item))[:16]
        seen[name] = seen.get(name, -1) + 1
        marks.append((name, seen[name]))
    return marks


def _kind(item: Any) -> str:
    form = as_item(item)
    return " ".join(str(form[key]) for key in ("type", "role", "call_id") if form.get(key))


def _meet(place: Place, item: Any) -> bool:
    write = next((write for write in place.unmet_writes if write.kind == _kind(item)), None)
    if write:
        place.unmet_writes.remove(write)
    return write is not None
