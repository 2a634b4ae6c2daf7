"""A real Temporal server to throw away."""

import os
import tempfile
from pathlib import Path
from typing import Self

from threadline.edges.devserver.processes import free_port
from threadline.edges.devserver.server import DevServer
from threadline.edges.devserver.temporal_cli import SETTING


class Server(DevServer):
    """A Temporal development server. `with Server() as server:` runs one on free ports, in a temporary folder.

    Args:
        ui: Whether to serve Temporal's UI too.
        eager: With False, any worker may be given a step, as on a production server.
    """

    def __init__(self, ui: bool = False, *, eager: bool = True) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="threadline-server-", ignore_cleanup_errors=True)
        super().__init__(Path(self._folder.name), free_port(), ui=ui, eager=eager)

    @property
    def env(self) -> dict[str, str]:
        """The settings that point a client or a worker here."""
        return {"TEMPORAL_ADDRESS": self.address}

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()


def isolate(address: str, home: Path) -> None:
    """Point this process and its children at a throwaway server and store, away from the user's own."""
    ours = ("TEMPORAL_", "THREADLINE_")
    for name in [name for name in os.environ if name.startswith(ours) and name != SETTING]:
        del os.environ[name]
    os.environ.update(TEMPORAL_ADDRESS=address, TEMPORAL_CONFIG_FILE=os.devnull, THREADLINE_HOME=str(home))
