"""The command that has workers search for patterns."""

from typing import Annotated

import typer

from threadline.cli.common import Json, emit, with_client
from threadline.errors import Refused
from threadline.logic.words import parse_duration


def schedule_patterns(
    every: Annotated[str | None, typer.Option(metavar="INTERVAL", help="Such as 15m or 1h.")] = None,
    stuck_after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 30m, 4h or 2d.", show_default="from what is usual")
    ] = None,
    unschedule: Annotated[bool, typer.Option("--unschedule", help="Remove the schedule.")] = False,
    json: Json = False,
) -> None:
    """Have the workers search for patterns on a Temporal schedule, and tell on_failure of each new finding."""
    if unschedule:
        if every or stuck_after:
            raise Refused("--unschedule goes alone.")
        removed = with_client(lambda client: client.unschedule_patterns())
        return emit({"removed": removed}) if json else print("Removed the schedule." if removed else "There was none.")
    if every is None:
        raise Refused("Say how often, as in: threadline schedule-patterns --every 15m")
    interval = parse_duration("--every", every)
    limit = None if stuck_after is None else parse_duration("--stuck-after", stuck_after)
    id = with_client(lambda client: client.schedule_patterns(every=interval, stuck_after=limit))
    return emit({"schedule": id}) if json else print(f'Temporal schedule "{id}" now searches every {every}.')
