"""The `threadline` command. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable

import typer

from threadline.cli import act, diagnose, housekeeping, importing, read, schedules, serve, web
from threadline.cli.terminal import safe
from threadline.errors import ThreadlineError

app = typer.Typer(
    help="Durable AI agents on Temporal, whose state and trace survive together.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Run": [serve.dev, serve.server, serve.worker, serve.init],
    "Act on a session": [
        *(act.send, act.start, act.approve, act.reject, act.answer, act.notify),
        *(act.edit, act.fork, act.resume, act.cancel),
    ],
    "Read": [
        read.show,
        read.list_,
        read.approvals,
        read.history,
        read.state,
        read.prompts,
        read.trace,
        read.diagram,
    ],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_panel)(_command)
for _module in (schedules, web, diagnose, housekeeping, importing):
    _module.register(app)


def collect_less() -> None:
    """By default the collector walks all that imports make, again and again and at exit: a third of a short command."""
    gc.set_threshold(20_000, 5, 5)
    atexit.register(gc.freeze)


def main() -> None:
    collect_less()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that isn't UTF-8 must still show any reply
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="threadline")
    except ThreadlineError as error:
        print(safe(str(error)), file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:  # as in `threadline history ID | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
