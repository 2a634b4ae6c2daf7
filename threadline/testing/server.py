"""A real Temporal server to throw away."""

import tempfile
from pathlib import Path
from typing import Self

from threadline.edges.devserver import DevServer
from threadline.edges.processes import free_port


class Server(DevServer):
    """`with Server() as server:` runs one on free ports, with its database in a temporary folder."""

    def __init__(self, ui: bool = False) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="threadline-server-", ignore_cleanup_errors=True)
        super().__init__(Path(self._folder.name), free_port(), ui=ui)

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
