"""Follows a page word for word in one shell, as a reader would.

A Python block whose first line is `# NAME.py` is saved under that name. In a `console` block, each `$` line is typed,
and the lines under it must then be printed, in order and among any others.
"""

import os
import re
import shlex
import signal
import subprocess
import time
from contextlib import suppress

from tests.docs.pages import blocks
from threadline.edges.devserver.processes import free_port

TIMEOUT = 90
VARIES = re.compile(
    r"""(localhost|127\.0\.0\.1):\d+ | \b[0-9a-f]{32}\b  # an address, a trace's id
    | <?\b(\d+m\ )?[\d.]+\ ?m?s\b | \d{4}-\d\d-\d\d\ \d\d:\d\d:\d\d  # a length of time, a moment
    | (·\ )?[\d,]+\ tokens(,\ \$[\d.]+)? | [━─┄◆✕]  # usage, a bar of the waterfall
    """,
    re.VERBOSE,
)


def plain(text):
    return [line for line in (" ".join(VARIES.sub("", line).split()) for line in text.splitlines()) if line]


def has_lines(printed, shown):
    remaining = iter(plain(printed))
    return all(line in remaining for line in plain(shown))


class Reader:
    """programs: the folder that has `threadline` and `python`."""

    def __init__(self, folder, programs, **settings):
        folder.mkdir()
        self.folder, self._log, self._typed = folder, folder.with_suffix(".log"), 0
        env = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "PYTHONPATH"))}
        env |= {
            "PATH": f"{programs}{os.pathsep}{env['PATH']}",
            "COLUMNS": "110",
            "TEMPORAL_ADDRESS": f"localhost:{free_port()}",
            "THREADLINE_HOME": str(folder / "home"),
            "THREADLINE_WEB_PORT": str(free_port()),
        }
        with self._log.open("ab") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, "text": True}
            self._shell = subprocess.Popen(["bash"], cwd=folder, env=env | settings, start_new_session=True, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()

    @property
    def transcript(self):
        return self._log.read_text(errors="replace")

    def follow(self, page):
        for language, text in blocks(page):
            if language == "python":
                name = re.match(r"# (\w+\.py)\n", text)
                assert name, f"A block in {page.name} doesn't begin with its file's name."
                (self.folder / name[1]).write_text(text)
            elif language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                    self.type(command, shown)

    def type(self, command, shown=""):
        deadline = time.monotonic() + TIMEOUT
        start, status = self._run(command, deadline)
        assert shown or status == "0", f"{command} exited with {status}:\n{self.transcript[start:]}"
        while not has_lines(printed := self.transcript[start:], shown):
            assert time.monotonic() < deadline, f"{command} should print:\n{shown}\nIt printed:\n{printed}"
            time.sleep(0.1)
            if command.startswith("threadline show"):  # the reader looks again
                start, _ = self._run(command, deadline)
        assert "Traceback" not in printed, printed

    def _run(self, command, deadline):
        """Where in the transcript its output starts, and its exit status."""
        self._typed += 1
        with self._log.open("a") as log:
            print(f"$ {command}", file=log)
        start, status = len(self.transcript), self._log.with_suffix(f".{self._typed}")
        print(f"{{ {command}\n}} </dev/null; echo $? >{shlex.quote(str(status))}", file=self._shell.stdin, flush=True)
        while not (status.exists() and status.read_text()):
            assert time.monotonic() < deadline, f"{command} didn't end:\n{self.transcript[start:]}"
            time.sleep(0.02)
        return start, status.read_text().strip()
