"""Commands that find what went wrong."""

import typer


def register(app: typer.Typer) -> None:
    pass
