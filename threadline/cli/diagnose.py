"""Commands that find what went wrong."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from threadline.cli.common import Id, Json, emit, with_client
from threadline.errors import NotFound, Refused
from threadline.logic.words import parse_duration

if TYPE_CHECKING:
    from threadline.api.client import Client
    from threadline.diagnosis.findings import Finding
    from threadline.diagnosis.lineage import SharedPast
    from threadline.diagnosis.replay import Replay

FOUND = 3  # the exit status for damage or a divergence. 1 is an error, and 2 a wrong command line.

_REPLAYED = 20


def register(app: typer.Typer) -> None:
    for command in (patterns, verify, compare, replay):
        app.command(rich_help_panel="Find what went wrong")(command)


def patterns(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="One session.", show_default="all")] = None,
    kind: Annotated[list[str] | None, typer.Option("--kind", metavar="KIND", help="Only this kind.")] = None,
    program: Annotated[str | None, typer.Option(metavar="NAME", help="Only this program.")] = None,
    groups: Annotated[bool, typer.Option("--groups", help="Group the findings, also for an ID or as JSON.")] = False,
    app: Annotated[str | None, typer.Option("--app", metavar="APP", help="Run its detectors too.")] = None,
    rescan: Annotated[bool, typer.Option("--rescan", help="Read every journal again, and check its history.")] = False,
    stuck_after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 30m, 4h or 2d.", show_default="from what is usual")
    ] = None,
    json: Json = False,
) -> None:
    """Find stale reads, drift, corruption, loops and other faults, across sessions or in one."""
    from threadline.api.app import load_app
    from threadline.cli import findings as render
    from threadline.diagnosis.lineage import SharedPast, shared_past
    from threadline.diagnosis.patterns import find_patterns, group
    from threadline.diagnosis.patterns.detectors import KINDS, declared

    limit = None if stuck_after is None else parse_duration("--stuck-after", stuck_after)
    if app is not None:
        load_app(app)
        if not declared():
            raise NotFound(f"{app} has no detectors. Put @detector, from threadline.diagnosis.patterns, on a function.")
    elif unknown := [name for name in kind or () if name not in KINDS]:
        raise Refused(f'There is no kind "{unknown[0]}". Use one of: {", ".join(KINDS)}. For your own, add --app.')

    def chosen(found: "list[Finding]") -> "list[Finding]":
        return [item for item in found if item.kind in (kind or [item.kind]) and program in (None, item.program)]

    async def run(client: "Client") -> "tuple[list[Finding], list[Finding], SharedPast]":
        with render.progress("Reading journals") as advance:
            find = partial(
                find_patterns, client, detectors=declared(), rescan=rescan, stuck_after=limit, on_progress=advance
            )
            own = await find(id)
            past = SharedPast() if json or id is None else shared_past(client.store, id)
            theirs = [item for source in past.sources for item in await find(source)]
        return chosen(own), chosen(past.inherited(theirs, own)), past

    found, inherited, past = with_client(run)
    if json:
        emit(group(found) if groups else found)
    else:
        _show_findings(found, inherited, past, groups or id is None)


def _show_findings(own: "list[Finding]", inherited: "list[Finding]", past: "SharedPast", in_groups: bool) -> None:
    from threadline.cli import findings as render
    from threadline.cli.render import line
    from threadline.diagnosis.findings import group

    def show(found: "list[Finding]") -> None:
        if in_groups:
            render.groups(group(found))
        else:
            render.findings(found)

    if own or not inherited:
        show(own)
    else:
        line("No findings of its own.")
    for source, last in past.sources.items():
        if theirs := [item for item in inherited if item.session == source]:
            line((f"In the past that it shares with {source}, up to checkpoint {last}:", "bold"))
            show(theirs)
    if past.has_gap:
        line(("Part of this fork's past was made by a session that is deleted, and isn't searched.", "yellow"))


def verify(id: Id, json: Json = False) -> None:
    """Check a session's hashes, large values and invariants, and hold it against history. Exits with 3 on damage."""
    from threadline.cli import findings as render
    from threadline.diagnosis.verify import examine

    verdict = with_client(lambda client: examine(client, id))
    emit(verdict) if json else render.verdict(verdict)
    if verdict.findings:
        raise typer.Exit(FOUND)


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A session's id.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another's, such as a fork of A.")],
    all: Annotated[bool, typer.Option("--all", help="Show every row, and all of a text that differs.")] = False,
    json: Json = False,
) -> None:
    """Align two sessions: the first divergence, then state, calls, labels, tokens and cost."""
    from threadline.cli.comparison import comparison
    from threadline.diagnosis import compare as api

    compared = with_client(lambda client: api.compare(client, a, b))
    emit(compared) if json else comparison(compared, all)


def replay(
    targets: Annotated[
        list[str], typer.Argument(metavar="[ID]... APP", help="Sessions, then the file, package or module.")
    ],
    program: Annotated[str | None, typer.Option(metavar="NAME", help="With no ID: this program's sessions.")] = None,
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS", help="With no ID: only these.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**9, help="With no ID: the newest N.", show_default=str(_REPLAYED)),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Judge the model's wording too.")] = False,
    ignore: Annotated[list[str] | None, typer.Option(metavar="TOOL.ARGUMENT", help="Don't judge this one.")] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, help="Sessions at once.")] = 4,
    json: Json = False,
) -> None:
    """Run past sessions against today's code and model, with tools answered from the record.

    Exits with 0 if all go the same way, 3 if any diverges, and 1 if any can't be judged.
    """
    *ids, app = targets
    if bool(ids) == any(option is not None for option in (program, status, limit)):
        raise Refused(
            "Name sessions, as in `threadline replay ID APP`, or choose them with --program, --status or --limit"
            + (", not both." if ids else ".")
        )
    from threadline.api.app import load_app
    from threadline.cli import findings as render
    from threadline.diagnosis import replay as api

    loaded = load_app(app)
    programs = loaded.programs

    async def run(client: "Client") -> "list[Replay]":
        names = [program] if program is not None else [found.name for found in programs]
        chosen = list(dict.fromkeys(ids)) or await _newest(client, names, status, limit or _REPLAYED)
        done: list[Replay] = []
        with render.progress("Replaying") as advance:

            def on_result(result: "Replay") -> None:
                done.append(result)
                advance(len(done), len(chosen))
                if not json:
                    render.replayed(result)

            advance(0, len(chosen))
            return await api.replay(
                client,
                chosen,
                programs,
                deps=loaded.plugin.deps if loaded.plugin else None,
                strict=strict,
                ignore=ignore or (),
                concurrency=concurrency,
                on_result=on_result,
            )

    results = with_client(run)
    emit(results) if json else render.replays(results, {found.name for found in programs if found.kind == "graph"})
    outcomes = {result.outcome for result in results}
    sys.exit(1 if "error" in outcomes else FOUND if "diverged" in outcomes else 0)


async def _newest(client: "Client", programs: list[str], status: str | None, limit: int) -> list[str]:
    views = [view for name in programs for view in await client.sessions(program=name, status=status, limit=limit)]
    begun = sorted(((view.created_at, view.id) for view in views if view.checkpoint), reverse=True)
    if not begun:  # so that a check with nothing to check doesn't pass
        raise NotFound(f"No session of {' or '.join(programs)} matches. See: threadline list")
    return [id for _, id in begun[:limit]]
