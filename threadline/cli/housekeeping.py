"""Commands that look after the store."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from threadline.cli import memory, watching
from threadline.cli.common import Id, Json, emit, with_client
from threadline.cli.memory import DryRun
from threadline.cli.terminal import safe
from threadline.errors import DamagedJournal, Refused
from threadline.logic.words import parse_duration, plural

if TYPE_CHECKING:
    from threadline.edges.housekeeping.reports import Pruned

_PANEL = "Housekeeping"


def register(app: typer.Typer) -> None:
    app.add_typer(memory.app, name="memory", rich_help_panel=_PANEL)
    app.command("schedule-patterns", rich_help_panel="Find what went wrong")(watching.schedule_patterns)
    for command in (prune, delete, rebuild, rebind, move, keygen, rekey):
        app.command(rich_help_panel=_PANEL)(command)


def delete(
    id: Id,
    memories: Annotated[bool, typer.Option("--memories", help="Also delete the memories that it wrote.")] = False,
    json: Json = False,
) -> None:
    """Erase a session from the store and from Temporal. Its forks keep the past that they share with it."""
    done = with_client(lambda client: client.delete(id, memories=memories))
    if json:
        return emit(done)
    lines = [f'Deleted session "{id}".']
    if done.forks:
        lines.append(f"Its forks keep a copy of the past that they shared: {', '.join(done.forks)}")
    if done.memories_deleted:
        lines.append(f"Deleted {plural(done.memories_deleted, 'memory')} that it wrote.")
    if done.memories_kept:
        lines.append(f"Kept {plural(done.memories_kept, 'memory')} that it wrote. See: threadline memory list")
    return print(safe("\n".join(lines)))


def prune(
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Time since the last checkpoint, such as 30d or 12h.")
    ] = None,
    status: Annotated[
        list[str], typer.Option("--status", metavar="STATUS", help="done, cancelled, idle or failed. May be repeated.")
    ] = ["done", "cancelled", "idle"],
    unexported: Annotated[
        bool, typer.Option("--unexported", help="Also take sessions whose spans aren't all exported.")
    ] = False,
    dry_run: DryRun = False,
    every: Annotated[
        str | None, typer.Option(metavar="INTERVAL", help="Don't prune now: set a Temporal schedule, such as 1d.")
    ] = None,
    unschedule: Annotated[bool, typer.Option("--unschedule", help="Remove the schedule.")] = False,
    json: Json = False,
) -> None:
    """Delete old sessions and wipe expired memories. Running and waiting sessions are never taken."""
    if (unschedule and (older_than or every or dry_run)) or (every and dry_run):
        raise Refused("--unschedule goes alone, and --every doesn't go with --dry-run.")
    if unschedule:
        removed = with_client(lambda client: client.unschedule_pruning())
        return emit({"removed": removed}) if json else print("Removed the schedule." if removed else "There was none.")
    if older_than is None:
        raise Refused("Say how old a session must be, as in: threadline prune --older-than 30d --dry-run")
    age, statuses = parse_duration("--older-than", older_than), [name for given in status for name in given.split(",")]
    if every is None:
        done = with_client(lambda client: client.prune(age, status=statuses, unexported=unexported, dry_run=dry_run))
        return emit(done) if json else _print_pruned(done)
    interval = parse_duration("--every", every)
    id = with_client(
        lambda client: client.schedule_pruning(age, every=interval, status=statuses, unexported=unexported)
    )
    return emit({"schedule": id}) if json else print(f'Temporal schedule "{id}" now prunes every {every}.')


def _print_pruned(done: "Pruned") -> None:
    verb = "Would delete" if done.dry_run else "Deleted"
    lines = [f"{verb} {session}" for session in done.sessions]
    lines += [f"Kept {session}: {reason}" for session, reason in done.kept.items()]
    total = f"{verb} {plural(len(done.sessions), 'session')} and {plural(done.expired_memories, 'expired memory')}."
    print(safe("\n".join([*lines, total])))


def rebuild(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A session's id.", show_default="all")] = None,
    json: Json = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Erase the store's session if history has another of that id.")
    ] = False,
) -> None:
    """Restore lost or altered checkpoints from Temporal's history. Exits 1 if something can't be restored."""
    done = with_client(lambda client: client.rebuild(id, replace=replace))
    if json:
        emit(done)
    else:
        print(
            f"Compared {plural(len(done.sessions), 'session')} with history. Restored "
            f"{plural(done.restored, 'checkpoint')} and {plural(done.memories, 'memory')}, "
            f"and repaired {plural(done.repaired, 'checkpoint')}."
        )
        for loss in done.lost:
            print(safe(f"Not restored, in {loss.session}: {loss.what}"))
        if id is None:
            print(
                "History has no trace of sessions whose every run is past Temporal's retention, of memories that "
                "only those sessions used, or of what a client did to a memory that no session has read since."
            )
        if done.other_task_queues:
            print(safe(f"Left alone, unless THREADLINE_TASK_QUEUE names one: {', '.join(done.other_task_queues)}"))
    if done.lost:
        sessions = {loss.session for loss in done.lost}
        raise DamagedJournal(f"{plural(len(sessions), 'session')} could not be restored in full.")


def rebind(json: Json = False) -> None:
    """Give the store to the Temporal namespace in TEMPORAL_NAMESPACE. Stop the other namespace's workers first."""
    before = with_client(lambda client: client.rebind())
    if json:
        return emit({"before": before})
    return print(safe(f"The store now belongs to this namespace. Before, it belonged to {before or 'none'}."))


def move(
    url: Annotated[str, typer.Argument(metavar="URL", help="An empty database, as THREADLINE_STORE would name it.")],
    json: Json = False,
) -> None:
    """Copy the whole store to another database, with every worker stopped. The old one is left as it is."""
    from threadline.edges.store import open_store, tables

    with closing(open_store()) as source, closing(open_store(url)) as target:
        rows = tables.move(source, target)
    if json:
        return emit({"from": source.db.name, "to": target.db.name, "rows": rows})
    return print(
        f"Copied {plural(rows['sessions'], 'session')} and {plural(rows['memories'], 'memory')} from "
        f"{source.db.name} to {target.db.name}.\nSet THREADLINE_STORE to the new URL, for workers and clients alike."
    )


def keygen(json: Json = False) -> None:
    """Print a new key for THREADLINE_ENCRYPTION_KEY."""
    from threadline.edges.store.cipher import new_key

    return emit({"key": new_key()}) if json else print(new_key())


def rekey(json: Json = False) -> None:
    """Encrypt the whole store with the first key of THREADLINE_ENCRYPTION_KEY."""
    from threadline.edges.store import open_store, tables

    with closing(open_store()) as store:
        count = tables.rekey(store)
    if json:
        return emit({"key_id": store.cipher.key_id, "values": count})
    return print(
        f"Encrypted {plural(count, 'value')}. The store now needs only the key whose id is {store.cipher.key_id}.\n"
        "Temporal's histories are never rewritten: keep an older key for as long as a run that used it exists."
    )
