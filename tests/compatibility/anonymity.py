"""Keeps the machine that makes a capture out of what is saved."""

import base64
import getpass
import gzip
import re
import socket
import sqlite3
import sys
import tempfile
import traceback
import zlib
from contextlib import closing, suppress
from pathlib import Path

from tests.support import ROOT

_NAMES = [socket.gethostname(), getpass.getuser()]
_FOLDERS = [ROOT, sys.prefix, sys.base_prefix, Path.home(), tempfile.gettempdir()]
_PRIVATE = re.compile(
    "|".join(
        [
            *(rf"(?<![\w+/-]){re.escape(name)}(?![\w+/-])" for name in _NAMES),
            *(rf"(?<![\w+]){re.escape(str(folder))}/" for folder in _FOLDERS),
            r"site-packages|pypi\.|pythonhosted|conda\.anaconda|conda-forge|127\.0\.0\.1|localhost",
        ]
    ).encode()
)


def hide_this_machine():
    """Give this process a made-up host name, and stack traces with no folders."""
    socket.gethostname = lambda: "example"
    format_frame = traceback.StackSummary.format_frame_summary

    def without_folder(self, frame, **options):
        return format_frame(self, frame, **options).replace(frame.filename, Path(frame.filename).name)

    traceback.StackSummary.format_frame_summary = without_folder


def leaks(folder):
    """Each place in the folder's files that names this machine, however it is encoded or compressed."""
    return {
        f"{path.name}: {text[max(found.start() - 40, 0) : found.end() + 40]!r}"
        for path in folder.rglob("*.*")
        for part in _parts(path)
        for data in _decodings(part)
        for text in re.findall(rb"[ -~]{12,}", data)  # random bytes can spell a short name
        for found in _PRIVATE.finditer(text)
    }


def _parts(path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    yield data
    if data.startswith(b"SQLite"):
        with closing(sqlite3.connect(":memory:")) as db:
            db.deserialize(data)
            for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                yield from (cell for row in db.execute(f"SELECT * FROM {table}") for cell in row if type(cell) is bytes)


def _decodings(data):
    yield data
    for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]", data[:16]):
        with suppress(zlib.error):
            yield from _decodings(zlib.decompress(data[start.start() :]))
    for found in re.finditer(rb"\\x((?:[0-9a-f]{2}){8,})|[A-Za-z0-9+/]{16,}={0,2}", data):
        with suppress(ValueError):
            yield from _decodings(bytes.fromhex(found[1].decode()) if found[1] else base64.b64decode(found[0]))
