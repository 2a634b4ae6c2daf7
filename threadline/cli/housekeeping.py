"""Commands that look after the store."""

import typer


def register(app: typer.Typer) -> None:
    pass
