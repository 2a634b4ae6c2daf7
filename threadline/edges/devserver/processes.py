"""Child processes that don't outlive their parent, and loopback ports for them."""

import os
import random
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

LOOPBACK = "127.0.0.1"

# Asks Linux for SIGKILL at the parent's death, then becomes the real program under the same pid.
_DIE_WITH_PARENT = """
import os, sys
try:
    import ctypes
    ctypes.CDLL(None).prctl(1, 9)
except ImportError:
    pass
if os.getppid() == int(sys.argv[1]):
    os.execvp(sys.argv[2], sys.argv[2:])
"""


class Child:
    """A running program whose output is appended to a file."""

    def __init__(
        self, command: Sequence[str], log: Path, env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> None:
        if sys.platform == "linux":
            command = [sys.executable, "-I", "-S", "-c", _DIE_WITH_PARENT, str(os.getpid()), *command]
        self._log = log
        self._offset = log.stat().st_size if log.exists() else 0
        started: Future[subprocess.Popen[bytes]] = Future()

        # To Linux the parent is the thread that forked, so this one lives as long as the child.
        def parent() -> None:
            try:
                with log.open("ab") as output:
                    process = subprocess.Popen(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=subprocess.STDOUT,
                        env=env,
                        cwd=cwd,
                        start_new_session=True,  # Ctrl-C reaches only the parent, which stops things in order
                    )
            except Exception as error:
                started.set_exception(error)
            else:
                started.set_result(process)
                process.wait()

        self._parent = threading.Thread(target=parent, name="threadline-child", daemon=True)
        self._parent.start()
        self._process = started.result()
        self.pid = self._process.pid

    @property
    def running(self) -> bool:
        return self._parent.is_alive()

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def output(self) -> str:
        return self._log.read_bytes()[self._offset :].decode(errors="replace")

    def wait_until(self, ready: Callable[[], bool], timeout: float) -> bool:
        """False, with the child ended, if it exits or runs out of time first."""
        deadline = time.monotonic() + timeout
        try:
            while self.running and time.monotonic() < deadline:
                if ready():
                    return True
                self._parent.join(0.02)
        except BaseException:
            self.kill()
            raise
        self.kill()
        return False

    def kill(self) -> None:
        self._process.kill()
        self._parent.join()

    def stop(self, timeout: float = 30) -> None:
        self._process.terminate()
        self._parent.join(timeout)
        self.kill()


class Restartable:
    """Something that runs as a child, and whose `start` runs it again after it has ended."""

    _child: Child | None = None

    @property
    def pid(self) -> int | None:
        """The id of its latest process."""
        return self._child.pid if self._child else None

    @property
    def running(self) -> bool:
        """Whether that process is alive."""
        return self._child is not None and self._child.running

    def kill(self) -> None:
        """SIGKILL it, and wait until it has gone."""
        if self._child:
            self._child.kill()

    def stop(self) -> None:
        """SIGTERM it, and wait until it has gone."""
        if self._child:
            self._child.stop()


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True


def is_free(host: str, port: int) -> bool:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError):
        return False
    return True


def free_port(preferred: int | None = None, host: str = LOOPBACK) -> int:
    """Below the range of outgoing connections, so that none takes the port while its server restarts."""
    candidates = random.SystemRandom().sample(range(20000, 32000), 200)
    for port in [preferred, *candidates] if preferred else candidates:
        if is_free(host, port):
            return port
    raise OSError(f"No port is free on {host}.")
