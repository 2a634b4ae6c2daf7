"""The commands that act on a session. Each waits until it rests, and prints it as `show` does."""

import logging
import sys
import warnings
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from threadline.cli.common import Id, Json, Label, emit, read_json, read_text, with_client
from threadline.errors import Refused

if TYPE_CHECKING:
    from threadline.api.client import Client
    from threadline.api.session import Session

AskId = Annotated[str | None, typer.Argument(metavar="[ASK]", help="May be left out when only one is open.")]
By = Annotated[str | None, typer.Option(metavar="WHO", help="For the journal.", show_default="your user name")]
Roles = Annotated[list[str], typer.Option("--role", metavar="ROLE", help="One that the person has. Repeat for more.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return at once.")]
MessageId = Annotated[str | None, typer.Option(metavar="KEY", help="A repeat with this key is dropped.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT")]
Before = Annotated[list[str] | None, typer.Option(metavar="STEP", help="Pause before this step. '' clears.")]
After = Annotated[list[str] | None, typer.Option(metavar="STEP", help="Pause after this step. '' clears.")]
_JSON = "JSON, @FILE or - for standard input."


def _act(
    id: str,
    action: Callable[["Session"], Awaitable[object]],
    json: bool,
    no_wait: bool,
    program: str | None = None,
    labels: Sequence[str] = (),
) -> None:
    """`action` sends without waiting. If it returns a session, that is the one to follow."""
    from threadline.api import stalls
    from threadline.api.session import Session
    from threadline.cli import render
    from threadline.logic.labels import parsed
    from threadline.logic.views import SessionView

    async def run(client: "Client") -> None:
        session = client.session(id, program, labels=parsed(labels))
        sent = await action(session)
        session = sent if isinstance(sent, Session) else session
        streamed = False
        if no_wait:
            view = sent if isinstance(sent, SessionView) else await session.view()
            if (head := client.store.head(session.id)) and not stalls.has_worker(client, head):
                print(f"Sent. {stalls.no_worker(head)}", file=sys.stderr)
        else:
            streamed = sys.stdout.isatty() and not json and await render.live(session)
            view = await session.wait()
        emit(view) if json else render.session(view, reply=not streamed)

    if not sys.stderr.isatty():  # a script gets one message, at the end. A person hears at once what is missing.
        logging.getLogger("threadline").setLevel(logging.ERROR)
    with_client(run)


def send(
    id: Id,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message, or - for standard input.")],
    program: Annotated[str | None, typer.Option(metavar="NAME", help="The agent, for a new session.")] = None,
    labels: Label = [],
    message_id: MessageId = None,
    image: Annotated[list[str], typer.Option(metavar="FILE|URL", help="Attach an image.")] = [],
    context: Annotated[str | None, typer.Option(metavar="JSON", help="For tools, as ctx.context.")] = None,
    if_busy: Annotated[Literal["queue", "steer", "interrupt"], typer.Option(help="During a turn.")] = "queue",
    history: Annotated[str | None, typer.Option(metavar="JSON", help=f"Earlier messages: {_JSON}")] = None,
    pause_before: Before = None,
    pause_after: After = None,
    by: By = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Talk to an agent, starting the session if it is new."""
    message, images = read_text(text), [_image(given) for given in image]
    attached = None if context is None else read_json("--context", context)
    earlier = None if history is None else read_json("--history", history)
    _act(
        id,
        lambda session: session.send(
            message,
            message_id=message_id,
            images=images,
            context=attached,
            if_busy=if_busy,
            history=earlier,
            pause_before=pause_before,
            pause_after=pause_after,
            by=by,
            wait=False,
        ),
        json,
        no_wait,
        program,
        labels,
    )


def _image(given: str) -> str:
    import base64
    import mimetypes
    from pathlib import Path

    if given.startswith(("https://", "http://", "data:")):
        return given
    kind = mimetypes.guess_type(given)[0] or ""
    if not kind.startswith("image/"):
        raise Refused(f"{given} doesn't end like an image file (.png, .jpg, .gif or .webp).")
    try:
        return f"data:{kind};base64,{base64.b64encode(Path(given).read_bytes()).decode()}"
    except OSError as error:
        raise Refused(f"The image can't be read: {error}") from None


def start(
    id: Id,
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="The graph's name.")],
    input: Annotated[str, typer.Option(metavar="JSON", help=f"Fields of the state: {_JSON}")] = "{}",
    labels: Label = [],
    message_id: MessageId = None,
    pause_before: Before = None,
    pause_after: After = None,
    by: By = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Start a graph, or start a finished one again with new input."""
    given = read_json("--input", input)
    _act(
        id,
        lambda session: session.start(
            given, message_id=message_id, pause_before=pause_before, pause_after=pause_after, by=by, wait=False
        ),
        json,
        no_wait,
        program,
        labels,
    )


def approve(
    id: Id,
    ask: AskId = None,
    by: By = None,
    roles: Roles = [],
    arguments: Annotated[str | None, typer.Option(metavar="JSON", help=f"Run with these instead: {_JSON}")] = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Approve an ask."""
    changed = None if arguments is None else read_json("--arguments", arguments)
    if arguments is not None and changed is None:
        raise Refused("--arguments must be a JSON object.")
    _act(id, lambda session: session.approve(ask, by=by, arguments=changed, roles=roles, wait=False), json, no_wait)


def reject(
    id: Id,
    ask: AskId = None,
    reason: Reason = None,
    by: By = None,
    roles: Roles = [],
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Reject an ask. The model is given the reason."""
    _act(id, lambda session: session.reject(ask, reason, by=by, roles=roles, wait=False), json, no_wait)


def answer(
    id: Id,
    value: Annotated[str, typer.Option(metavar="JSON", help=_JSON)],
    ask: AskId = None,
    by: By = None,
    roles: Roles = [],
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Answer a question, or give the result of a step whose outcome is unknown."""
    given = read_json("--value", value)
    _act(id, lambda session: session.answer(ask, given, by=by, roles=roles, wait=False), json, no_wait)


def notify(
    id: Id,
    event: Annotated[str, typer.Argument(metavar="EVENT", help="The name that a step gave to Wait.")],
    value: Annotated[str, typer.Option(metavar="JSON", help=_JSON)] = "null",
    labels: Label = [],
    message_id: MessageId = None,
    program: Annotated[str | None, typer.Option(metavar="NAME", help="For a session that doesn't exist yet.")] = None,
    by: By = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Send an event. If nothing waits for it yet, the session keeps it."""
    given = read_json("--value", value)
    _act(
        id,
        lambda session: session.notify(event, given, message_id=message_id, by=by, wait=False),
        json,
        no_wait,
        program,
        labels,
    )


def edit(
    id: Id,
    set: Annotated[str, typer.Option(metavar="JSON", help=f"Fields to set: {_JSON}")],
    by: By = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Set fields of a session's state."""
    given = read_json("--set", set)
    _act(id, lambda session: session.edit(given, by=by, wait=False), json, no_wait)


def fork(
    id: Id,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The fork's id.")],
    at: Annotated[str | None, typer.Option(metavar="CHECKPOINT", show_default="the last")] = None,
    set: Annotated[str | None, typer.Option(metavar="JSON", help=f"Fields to set first: {_JSON}")] = None,
    pause_before: Before = None,
    pause_after: After = None,
    by: By = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Branch from a checkpoint into a new session, and run on from there. A finished graph waits for `start`."""
    given = None if set is None else read_json("--set", set)
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    _act(
        id,
        lambda session: session.fork(
            new, at, given, pause_before=pause_before, pause_after=pause_after, by=by, wait=False
        ),
        json,
        no_wait,
    )


def resume(
    id: Id,
    pause_before: Before = None,
    pause_after: After = None,
    skip: Annotated[bool, typer.Option("--skip", help="Give up the items and undos that have failed.")] = False,
    by: By = None,
    no_wait: NoWait = False,
    json: Json = False,
) -> None:
    """Go on after a failure or a breakpoint."""
    _act(
        id,
        lambda session: session.resume(
            pause_before=pause_before, pause_after=pause_after, skip=skip, by=by, wait=False
        ),
        json,
        no_wait,
    )


def cancel(id: Id, reason: Reason = None, by: By = None, no_wait: NoWait = False, json: Json = False) -> None:
    """End the current turn, and run the undos of its finished steps. The session can be used again."""
    _act(id, lambda session: session.cancel(reason, by=by, wait=False), json, no_wait)
