"""Temporal's own development server, with its UI and a database file."""

import re
from pathlib import Path

from threadline.edges.devserver.processes import LOOPBACK, Child, Restartable, free_port, is_free, is_listening
from threadline.edges.devserver.temporal_cli import find_cli
from threadline.errors import ServerUnavailable

_OPTIONS = [
    # The server has one shard, and would read its queue only 20 times a second.
    *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"),
    # `delete` then takes a second and not thirty, and leaves no text in the file's free pages.
    *("--dynamic-config-value", 'history.transferProcessorUpdateAckInterval="1s"'),
    *("--sqlite-pragma", "secure_delete=on"),
]
_READY = re.compile(r"^(Temporal )?Server: ", re.MULTILINE)


class DevServer(Restartable):
    """A server on a loopback port. Its database and log are in `folder`, so it survives restarts.

    eager: give a worker its own activities in the reply, which saves a poll for each step. A production server doesn't.
    """

    def __init__(
        self,
        folder: Path,
        port: int,
        *,
        host: str = LOOPBACK,
        ui: bool = True,
        namespace: str = "default",
        eager: bool = True,
    ) -> None:
        self.cli = find_cli()
        self.database = folder / "temporal.db"
        self.log = folder / "temporal.log"
        self._host, self._port, self._namespace, self._eager = host, port, namespace, eager
        self._ui_port = free_port(port + 1000, host) if ui else None

    @property
    def address(self) -> str:
        """Where it listens, as host:port."""
        return self._at(self._port)

    @property
    def ui_url(self) -> str | None:
        """Where Temporal's UI is, if it has one."""
        return f"http://{self._at(self._ui_port)}" if self._ui_port else None

    def _at(self, port: int) -> str:
        return f"[{self._host}]:{port}" if ":" in self._host else f"{self._host}:{port}"

    def start(self) -> None:
        """Start it, or start it again with the same database, and return once it answers."""
        if not is_free(self._host, self._port):
            raise ServerUnavailable(
                f"Temporal can't listen on {self.address}: the port is taken. If a server runs there, "
                "use it. Otherwise choose another port: export TEMPORAL_ADDRESS=localhost:PORT"
            )
        command = [str(self.cli), "server", "start-dev", "--ip", self._host, "--port", str(self._port)]
        command += ["--db-filename", str(self.database), "--namespace", self._namespace, *_OPTIONS]
        command += ["--dynamic-config-value", f"system.enableActivityEagerExecution={str(self._eager).lower()}"]
        command += ["--ui-port", str(self._ui_port)] if self._ui_port else ["--headless"]
        try:
            self.database.parent.mkdir(parents=True, exist_ok=True)
            self.log.write_bytes(b"")
            child = self._child = Child(command, self.log)
        except OSError as error:
            raise ServerUnavailable(f"Temporal can't be started in {self.database.parent}: {error}") from None

        def ready() -> bool:
            ports = filter(None, (self._port, self._ui_port))
            return bool(_READY.search(child.output)) and all(is_listening(self._host, port) for port in ports)

        if not child.wait_until(ready, timeout=120):
            last = (child.output.strip().splitlines() or ["It printed nothing."])[-1]
            raise ServerUnavailable(f"Temporal did not start on {self.address} with {self.database}. {last}")
