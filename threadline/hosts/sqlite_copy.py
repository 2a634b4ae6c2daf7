"""Reading someone's SQLite file untouched. Even a read-only connection leaves files beside one in WAL mode."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from threadline.errors import Refused

_PARTS = ("", "-wal", "-journal")  # the last two hold what was committed lately, or must be rolled back
_HEADER = b"SQLite format 3\0"


@contextmanager
def copy_of(source: str) -> Iterator[Path]:
    """A temporary copy of a file, given as a path or as `sqlite:PATH`. Raises Refused."""
    path = _path(source)
    with tempfile.TemporaryDirectory(prefix="threadline-import-") as folder:
        copy = Path(folder) / "source.db"
        try:
            with path.open("rb") as file:
                if file.read(len(_HEADER)) != _HEADER:
                    raise Refused(f"{path} is not a SQLite database.")
            if not _copy_files(path, copy):
                _back_up(path, copy := copy.with_name("backup.db"))
        except FileNotFoundError:
            if "@" in source or "=" in source:  # perhaps a mistyped URL, whose password masking wouldn't find
                raise Refused("The source is no file that exists, and no URL of the form SCHEME://HOST.") from None
            raise Refused(f"There is no file {source}.") from None
        except (OSError, sqlite3.Error) as error:
            raise Refused(f"{path} can't be copied to {folder}: {error}") from None
        yield copy


def _path(source: str) -> Path:
    """`sqlite:///x.db` is relative in SQLAlchemy and absolute in THREADLINE_STORE, so whichever exists is meant."""
    scheme, _, rest = source.partition(":")
    if scheme.partition("+")[0] != "sqlite":
        return Path(source).expanduser().resolve()
    found = {Path(rest.removeprefix(slashes)).expanduser().resolve() for slashes in ("///", "//")}
    if len(existing := sorted(path for path in found if path.exists())) > 1:
        raise Refused(f"{source} could be {existing[0]} or {existing[1]}. Give the file's path.")
    return (existing or sorted(found))[0]


def _copy_files(path: Path, copy: Path) -> bool:
    """False if they changed meanwhile."""
    before = _stamps(path)
    for part in _PARTS:
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{path}{part}", f"{copy}{part}")
    return _stamps(path) == before


def _stamps(path: Path) -> dict[str, tuple[int, int]]:
    stamps = {}
    for part in _PARTS:
        with suppress(FileNotFoundError):
            found = Path(f"{path}{part}").stat()
            stamps[part] = found.st_mtime_ns, found.st_size
    return stamps


def _back_up(path: Path, copy: Path) -> None:
    """For a file that is being written. Only SQLite's own locks give a whole copy of that."""
    with (
        closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)) as original,
        closing(sqlite3.connect(copy)) as target,
    ):
        original.backup(target)
