"""Files for a model: what a tool returns, and what is recorded of it."""

import base64
import re
from collections.abc import Sequence

from threadline.journal.records import Attachment

MAX_FILE_BYTES = 20 * 1024 * 1024  # for all the files of one result or message. As base64 they are a third larger.
_MAX_NAME = 255
_MEDIA_TYPE = re.compile(r"[a-z]+/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")
_DATA_URL = re.compile(r"data:([^;,]*)(?:;[^;,]*)*?;base64,", re.IGNORECASE)


def size(file: Attachment) -> int:
    return len(file.data) * 3 // 4 - file.data[-2:].count("=")


def check(files: Sequence[Attachment]) -> None:
    """Raises ValueError unless these could be the files of one result or message."""
    if (total := sum(map(size, files))) > MAX_FILE_BYTES:
        raise ValueError(f"{total} bytes of files are over the limit of {MAX_FILE_BYTES}")
    for file in files:
        if not _MEDIA_TYPE.fullmatch(file.media_type):
            raise ValueError(f'{file.media_type[:80]!r} is not a media type, such as "application/pdf" or "image/png"')
        if file.name is not None and not (0 < len(file.name) <= _MAX_NAME and file.name.isprintable()):
            raise ValueError(f"a file's name must be 1 to {_MAX_NAME} printable characters")
        try:
            base64.b64decode(file.data, validate=True)
        except ValueError:
            raise ValueError("a file's data is not base64") from None


def from_data_url(url: str, name: str | None = None) -> Attachment | None:
    """The file in a base64 `data:` URL, unchecked. None for any other text."""
    if found := _DATA_URL.match(url):
        return Attachment(media_type=found[1].lower(), data=url[found.end() :], name=name)
    return None
