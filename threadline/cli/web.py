"""The command that serves the web page and the HTTP API."""

from typing import Annotated

import typer

from threadline.cli.common import Json, emit


def web(
    host: Annotated[str, typer.Option(help="Where to listen. Any but loopback needs a token or OIDC.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, envvar="THREADLINE_WEB_PORT", help="0 picks a free one.", show_default="8420"),
    ] = None,
    token: Annotated[
        str | None, typer.Option(help="What visitors must give. THREADLINE_WEB_TOKEN keeps it out of `ps`.")
    ] = None,
    json: Json = False,
) -> None:
    """Serve the HTTP API and the web page: sessions, the approval inbox, patterns and comparisons."""
    import asyncio
    import signal
    from contextlib import suppress

    from threadline.web import DEFAULT_PORT, serving

    async def serve() -> None:
        async with serving(host, DEFAULT_PORT if port is None else port, token=token) as url:
            if json:
                emit({"url": url})
            else:
                print(
                    f"The web page is at {url}\nThe API is described at {url}/api/v1/openapi.json\nCtrl-C stops it.",
                    flush=True,
                )
            await asyncio.Event().wait()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        asyncio.run(serve())


def register(app: typer.Typer) -> None:
    app.command(rich_help_panel="Run")(web)
