"""Commands that run programs at set times."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from threadline.cli.common import Json, emit, read_json, read_text, with_client
from threadline.cli.terminal import safe
from threadline.errors import NotFound

if TYPE_CHECKING:
    from threadline.edges.housekeeping.reports import Schedule

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


def register(app: typer.Typer) -> None:
    for command in (schedule, schedules, unschedule):
        app.command(rich_help_panel="Schedules")(command)


def schedule(
    name: Name,
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="The graph or agent.")],
    cron: Annotated[str, typer.Option(metavar="LINE", help='When, as in "0 2 * * *".')],
    input: Annotated[str | None, typer.Option(metavar="JSON", help="For a graph. JSON, @FILE or -.")] = None,
    text: Annotated[str | None, typer.Option("--text", metavar="TEXT", help="For an agent.")] = None,
    time_zone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Paris.")] = "UTC",
    overlap: Annotated[
        str, typer.Option(metavar="allow|skip", help="What to do while the last firing still runs or waits.")
    ] = "allow",
    json: Json = False,
) -> None:
    """Run a program at set times, in a new session each time. It replaces a schedule of that name."""
    given: dict[str, Any] = {
        "input": None if input is None else read_json("--input", input),
        "text": None if text is None else read_text(text),
        "overlap": overlap,
    }
    made = with_client(lambda client: client.schedule(name, program, cron=cron, time_zone=time_zone, **given))
    emit(made) if json else print(_describe(made))


def schedules(json: Json = False) -> None:
    """List this task queue's schedules."""
    found = with_client(lambda client: client.schedules())
    emit(found) if json else print("\n".join(map(_describe, found)) or "There are no schedules.")


def unschedule(name: Name, json: Json = False) -> None:
    """Remove a schedule. Its sessions stay."""
    if not with_client(lambda client: client.unschedule(name)):
        raise NotFound(f'There is no schedule "{name}". See: threadline schedules')
    emit({"removed": True}) if json else print(safe(f'Removed schedule "{name}".'))


def _describe(found: "Schedule") -> str:
    lines = [f'{found.name}: runs {found.program} at "{found.cron}" ({found.time_zone})']
    if found.paused:
        lines.append("paused")
    elif found.next:
        lines.append(f"next: {', '.join(f'{at:%a %Y-%m-%d %H:%M:%S}' for at in found.next[:3])} UTC")
    if found.overlap != "allow":
        lines.append(f"overlap: {found.overlap}")
    if found.error:
        lines.append(found.error)
    if found.sessions:
        lines.append(f"last session: {found.sessions[-1]}")
    if found.skipped or found.missed:
        lines.append(f"{found.skipped} skipped for an overlap, {found.missed} missed while the server was down")
    return safe("\n  ".join(lines))
