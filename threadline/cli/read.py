"""The commands that only read. They need neither a worker nor the server."""

from typing import TYPE_CHECKING, Annotated

import typer

from threadline.cli.common import Id, Json, Label, emit, with_client
from threadline.errors import NotFound

if TYPE_CHECKING:
    from threadline.api.client import Client
    from threadline.journal.records import Definition
    from threadline.logic.views import SessionView

At = Annotated[str | None, typer.Option(metavar="CHECKPOINT", show_default="the last")]
All = Annotated[bool, typer.Option("--all", help="Leave nothing out of a session that waits for many things.")]


def show(id: Id, everything: All = False, json: Json = False) -> None:
    """Show a session: its status, its reply or state, and what it waits for."""
    from threadline.api.stalls import explained, is_being_cancelled

    async def read(client: "Client") -> tuple["SessionView", bool]:
        view = await explained(client, client.session(id).view())
        return view, not json and is_being_cancelled(client, view)

    view, cancelling = with_client(read)
    if json:
        return emit(view)
    from threadline.cli import render

    return render.session(view, everything=everything, cancelling=cancelling)


def list_(
    status: Annotated[str | None, typer.Option(metavar="STATUS")] = None,
    program: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Part of an id.")] = None,
    labels: Label = [],
    after: Annotated[str | None, typer.Option(metavar="ID", help="The last id of the page before.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", max=10**9, help="Sessions a page.")] = 100,
    json: Json = False,
) -> None:
    """List sessions, newest first."""
    import sys

    from threadline.cli import render
    from threadline.logic.labels import parsed

    views = with_client(
        lambda client: client.sessions(
            status=status,
            program=program,
            search=search,
            labels=parsed(labels),
            after=after,
            limit=limit + 1 if limit > 0 else limit,
        )
    )
    emit(views[:limit]) if json else render.sessions(views[:limit])
    if len(views) > limit:
        print(f"There are more. Add: --after {views[limit - 1].id}", file=sys.stderr)


def approvals(labels: Label = [], everything: All = False, json: Json = False) -> None:
    """List open asks, oldest first."""
    from threadline.cli import render
    from threadline.logic.labels import parsed

    asks = with_client(lambda client: client.approvals(labels=parsed(labels)))
    emit(asks) if json else render.approvals(asks, everything)


def history(
    id: Id,
    field: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only what changed this field, or PLACE/FIELD.")
    ] = None,
    json: Json = False,
) -> None:
    """List a session's checkpoints, oldest first."""
    from threadline.cli import render

    checkpoints = with_client(lambda client: client.session(id).history(field))
    emit(checkpoints) if json else render.history(checkpoints)


def state(id: Id, at: At = None, json: Json = False) -> None:
    """Print a session's state, now or at a checkpoint."""
    from threadline.cli import render

    values = with_client(lambda client: client.session(id).state(at))
    emit(values) if json else render.state(values)


def prompts(id: Id, at: At = None, json: Json = False) -> None:
    """Print exactly what the model was given, at the last call up to a checkpoint."""
    from threadline.cli import render

    calls = with_client(lambda client: client.session(id).prompts())
    earlier = [call for call in calls if at is None or (at.isdecimal() and int(call.checkpoint) <= int(at))]
    if not earlier:
        known = ", ".join(call.checkpoint for call in calls[:20]) or "none"
        raise NotFound(f'Session "{id}" has no model call there. Checkpoints that have one: {known}.')
    emit(earlier[-1]) if json else render.prompt(earlier[-1])


def trace(
    id: Id,
    open: Annotated[list[str], typer.Option(metavar="PLACE", help="Draw this big map, or item, in full.")] = [],
    json: Json = False,
) -> None:
    """Draw a session's trace as a waterfall. With --json, print it as OTLP/JSON."""
    from threadline.cli import render, waterfall
    from threadline.edges.export.settings import resource_attributes
    from threadline.logic.spans import to_otlp_json

    spans = with_client(lambda client: client.session(id).trace())
    if json:
        return emit(to_otlp_json(spans, dict(resource_attributes())))
    return render.console().print(waterfall.render(spans, open))


def diagram(
    program: Annotated[str, typer.Argument(metavar="PROGRAM")],
    app: Annotated[
        str | None,
        typer.Argument(metavar="[APP]", help="Where it is defined.", show_default="as a worker offered it"),
    ] = None,
    json: Json = False,
) -> None:
    """Print a graph or an agent as a Mermaid flowchart."""
    from threadline.logic.diagram import mermaid

    definition = with_client(lambda client: client.definition(program)) if app is None else _declared(program, app)
    emit({"program": program, "mermaid": mermaid(definition)}) if json else print(mermaid(definition))


def _declared(name: str, app: str) -> "Definition":
    from threadline.api.app import load_programs

    programs = {program.name: program for program in load_programs(app)}
    if name not in programs:
        raise NotFound(f'{app} has no program named "{name}". It has: {", ".join(programs)}.')
    programs[name].check()
    return programs[name].definition
