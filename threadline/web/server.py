"""Run the web server inside the caller's event loop."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, closing, nullcontext

import uvicorn

from threadline.api.client import Client
from threadline.errors import SettingError
from threadline.web.access import check_token
from threadline.web.api.stopping import Stopping
from threadline.web.app import make_app
from threadline.web.sign_in.settings import Oidc, oidc_or_setting, token_or_setting

DEFAULT_PORT = 8420
"""The port that the page and the API are served on, unless another is given."""


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


@asynccontextmanager
async def serving(
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    *,
    token: str | None = None,
    oidc: Oidc | None = None,
    temporal_ui: str | None = None,
    client: Client | None = None,
) -> AsyncIterator[str]:
    """Serve the page and the API in the caller's event loop, and yield their URL.

    Args:
        host: The address to listen on.
        port: The port. 0 picks a free one.
        token: What visitors must give. Default: THREADLINE_WEB_TOKEN.
        oidc: Sign-in with OpenID Connect. Default: `THREADLINE_OIDC_*`. Any host but loopback needs this or a token.
        temporal_ui: Where sessions link to. Default: THREADLINE_TEMPORAL_UI, else the development server's.
        client: One of your own, in place of the one that the environment names.
    """
    token, oidc = token_or_setting(token), oidc_or_setting(oidc)
    if not oidc:
        check_token(host, token)
    async with AsyncExitStack() as stack:
        client = client or stack.enter_context(closing(Client()))
        stopping = Stopping()
        app = await stack.enter_async_context(make_app(client, token, temporal_ui, stopping, oidc))
        listener = stack.enter_context(_listen(host, port))
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        server = _Server(config)
        task = asyncio.create_task(server.serve([listener]))
        try:
            while not server.started:
                if (await asyncio.wait([task], timeout=0.01))[0]:
                    task.result()
            yield url
        finally:
            stopping.begin()
            server.should_exit = True
            await task


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is taken. Choose another with --port, or 0 for any" if taken else str(error).rstrip(".")
        raise SettingError(f"The web page can't listen on {host}, port {port}: {cause}.") from None
    # asyncio doesn't know this socket for TCP, and without this each reply's body waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
