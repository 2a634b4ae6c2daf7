"""`threadline import`: another framework's stored threads, as sessions."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from threadline.cli.common import Json, Label, emit, read_text, with_client
from threadline.cli.terminal import safe
from threadline.errors import Refused, ThreadlineError
from threadline.logic.words import plural

if TYPE_CHECKING:
    from threadline.hosts.importing import ImportReport, ThreadResult

_SOURCE = "A file, or a database's URL. With -, it is read from standard input, which keeps a password out of sight."
_LOG_EVERY = 5.0  # seconds between lines of progress, where there is no terminal to redraw


def register(app: typer.Typer) -> None:
    app.command("import", rich_help_panel="Run")(import_)


def _named(help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="NAME", help=help, rich_help_panel="For some sources")
    return option


def import_(
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="The name that host() was given.")],
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would come over, and change nothing.")] = False,
    prefix: Annotated[str, typer.Option(metavar="TEXT", help="Put this before each session's id.")] = "",
    only: Annotated[list[str], typer.Option("--only", metavar="ID", help="Just this thread. Repeat for more.")] = [],
    labels: Label = [],
    database: Annotated[str | None, _named("MongoDB: the saver's db_name, unless the URL has it.")] = None,
    checkpoints: Annotated[str | None, _named("MongoDB, Redis: the collection or key prefix of checkpoints.")] = None,
    writes: Annotated[str | None, _named("MongoDB, Redis: the collection or key prefix of writes.")] = None,
    app: Annotated[str | None, _named("ADK: the app whose sessions to take.")] = None,
    sessions_table: Annotated[str | None, _named("SQLiteSession: its sessions_table.")] = None,
    messages_table: Annotated[str | None, _named("SQLiteSession: its messages_table.")] = None,
    json: Json = False,
) -> None:
    """Bring over LangGraph's threads, or the Agents SDK's or ADK's sessions. The source is only read."""
    from dataclasses import asdict

    from threadline.hosts.importing import import_threads
    from threadline.logic.labels import parsed

    given = {"database": database, "checkpoints": checkpoints, "writes": writes, "app": app}
    given |= {"sessions_table": sessions_table, "messages_table": messages_table}
    options = {name: value for name, value in given.items() if value is not None}
    place, wanted = read_text(source).strip(), parsed(labels)
    _log_each_warning_once()
    with _progress(dry_run, listed=not json) as show:
        report = with_client(
            lambda client: import_threads(
                client,
                program,
                place,
                prefix=prefix,
                only=only,
                labels=wanted,
                dry_run=dry_run,
                on_thread=show,
                **options,
            )
        )
    if json:
        emit(asdict(report))
    else:
        print(_summary(report))
    if report.failed:
        raise Refused(f"{plural(len(report.failed), 'thread')} {'would' if dry_run else 'did'} not come over.")


def _log_each_warning_once() -> None:
    """Every thread that is on its way would say that the worker has gone."""
    import logging

    logged = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in logged
        logged.add(record.getMessage())
        return not known

    logging.getLogger("threadline").addFilter(is_new)


@contextmanager
def _progress(dry_run: bool, listed: bool) -> Iterator[Callable[["ThreadResult", "ImportReport"], None]]:
    """Counts go to standard error. listed: print each thread that needs attention, as it ends."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    terminal = sys.stderr.isatty()
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        disable=not terminal,
        redirect_stdout=sys.stdout.isatty(),
    )
    task, logged_at, so_far = bar.add_task("Reading the source"), time.monotonic(), ""

    def show(result: "ThreadResult", report: "ImportReport") -> None:
        nonlocal logged_at, so_far
        if listed and result.outcome == "failed":
            print(safe(f'Not imported, "{result.id}": {result.problem}'), flush=True)
        elif listed and result.outcome == "changed":
            print(safe(f'Skipped "{result.id}": it differs from what session "{result.session}" was imported from.'))
        skipped = report.unchanged + len(report.changed)
        done = "to import" if dry_run else "imported"
        so_far = f"{report.imported:,} {done}, {skipped:,} skipped, {len(report.failed):,} failed"
        bar.update(task, description=so_far)
        if not terminal and time.monotonic() - logged_at >= _LOG_EVERY:
            logged_at = time.monotonic()
            print(so_far, file=sys.stderr, flush=True)

    try:
        if terminal:
            bar.start()
        yield show
    except (ThreadlineError, KeyboardInterrupt):
        if so_far and not dry_run:
            print(f"Stopped with {so_far}. Run it again to go on.", file=sys.stderr)
        raise
    finally:
        if terminal:
            bar.stop()


def _summary(report: "ImportReport") -> str:
    memories = f" and {plural(report.memories, 'memory')}" if report.memories else ""
    lines = [f"{'Would import' if report.dry_run else 'Imported'} {plural(report.imported, 'thread')}{memories}."]
    if skipped := report.unchanged + len(report.changed):
        lines.append(f"Skipped {skipped:,} imported before.")
    if report.changed:
        lines.append(
            f"Of those, {len(report.changed):,} changed in the source since, or came from another source. "
            "To import one afresh, delete its session first, or give it another id with --only and --prefix."
        )
    if report.memories_kept:
        lines.append(f"Left alone {plural(report.memories_kept, 'memory')} with a different value here, or deleted.")
    return "\n".join(lines)
