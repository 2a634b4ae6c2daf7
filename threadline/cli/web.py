"""The command that serves the web page."""

import typer


def register(app: typer.Typer) -> None:
    pass
