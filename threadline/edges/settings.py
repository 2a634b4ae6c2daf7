"""Settings from the environment."""

import getpass
import os
from contextlib import suppress
from pathlib import Path

import platformdirs


def home() -> Path:
    """Where embedded data lives. Never the working directory, so that every process finds the same store."""
    given = os.environ.get("THREADLINE_HOME")
    return Path(given).expanduser().absolute() if given else platformdirs.user_data_path("threadline")


def store_url() -> str:
    return os.environ.get("THREADLINE_STORE") or f"sqlite:///{home() / 'threadline.db'}"


def task_queue() -> str:
    return os.environ.get("THREADLINE_TASK_QUEUE") or "threadline"


def user_name() -> str | None:
    """Whoever runs this process, where the system knows."""
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return None
