"""Runs the server, a worker and the web page, in any mix, until a signal says to stop."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from threadline.api.app import READY, App, load_app
from threadline.cli.common import emit
from threadline.edges import settings
from threadline.edges.devserver.processes import LOOPBACK, free_port, is_listening
from threadline.edges.devserver.server import DevServer
from threadline.edges.temporal.connection import address, connect_temporal
from threadline.errors import ServerUnavailable, SettingError

if TYPE_CHECKING:
    from temporalio.client import Client

_LOCAL = {"localhost": LOOPBACK, LOOPBACK: LOOPBACK, "::1": "::1"}


def run(json: bool, *, server: bool = False, app: str | None = None, web: bool = False) -> None:
    loaded = None if app is None else load_app(app)  # first, so that a wrong one starts nothing
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` turns it off
    with suppress(KeyboardInterrupt):
        own = _start_server(reuse=loaded is not None) if server else None
        try:
            asyncio.run(_serve(json, own, loaded, web))
        finally:
            if own:
                own.stop()


def _interrupt(*_: object) -> None:
    """Do as Ctrl-C does: asyncio cancels its main task the first time, and gives up on it the second."""
    signal.raise_signal(signal.SIGINT)


def _start_server(reuse: bool) -> DevServer | None:
    try:
        target = urlsplit(f"//{address()}")
        host, port = _LOCAL.get(target.hostname or ""), target.port or 7233
    except ValueError:
        raise SettingError(f"TEMPORAL_ADDRESS is {address()!r}. It must look like localhost:7233.") from None
    if reuse and (host is None or is_listening(host, port)):
        return None
    if host is None:
        raise SettingError(
            f"TEMPORAL_ADDRESS is {address()}, but the development server has no authentication and listens "
            "only on this machine. Unset it, or set it to localhost:PORT."
        )
    own = DevServer(settings.home(), port, host=host, namespace=os.environ.get("TEMPORAL_NAMESPACE") or "default")
    own.start()
    return own


async def _serve(json: bool, server: DevServer | None, app: App | None, web: bool) -> None:
    facts: dict[str, Any] = {"address": address()}
    lines = [f"Temporal      {address()}"]
    if server:
        facts |= {"ui": server.ui_url, "database": str(server.database)}
        lines += [f"Temporal UI   {server.ui_url}", f"Database      {server.database}"]
    async with AsyncExitStack() as stack:
        if web:
            from threadline.web import DEFAULT_PORT, serving

            page = serving(LOOPBACK, free_port(DEFAULT_PORT), temporal_ui=server.ui_url if server else None)
            facts["web"] = await stack.enter_async_context(page)
            lines.append(f"Web page      {facts['web']}")
        if app:
            await stack.enter_async_context(_worker(app))
            names = [program.name for program in app.programs]
            facts |= {"task_queue": settings.task_queue(), "programs": names}
            last = f'{READY} on task queue "{settings.task_queue()}" with {", ".join(names)}.'
        else:
            last = "Server ready."
        if json:
            emit(facts)
        else:
            print(*lines, f"{last} Ctrl-C stops it.", sep="\n")
        sys.stdout.flush()
        while server is None or server.running:
            await asyncio.sleep(0.5)
        raise ServerUnavailable(
            f"The Temporal server stopped. Its log is {server.log}. Start it again, and sessions go on."
        )


@asynccontextmanager
async def _worker(app: App) -> AsyncIterator[None]:
    from temporalio.worker import Worker

    from threadline.api.plugin import Threadline, until_running

    plugin = app.plugin or Threadline(*app.programs)
    with ThreadPoolExecutor(100) as threads:  # for plain activities that aren't async
        async with Worker(
            await _connect(),
            task_queue=settings.task_queue(),
            plugins=[plugin],
            workflows=app.workflows,
            activities=app.activities,
            activity_executor=threads,
        ) as worker:
            await until_running(worker)
            yield


async def _connect() -> "Client":
    said = False
    while True:
        try:
            return await connect_temporal()
        except ServerUnavailable as error:
            if not said:
                print(f"{error}\nThe worker keeps trying.", file=sys.stderr, flush=True)
                said = True
            await asyncio.sleep(0.5)
