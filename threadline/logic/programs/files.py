"""Files for a model: what a tool returns, what is recorded of it, and how it reads in words."""

import base64
import copy
import hashlib
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message as Headers
from typing import Any

from pydantic import BaseModel

from threadline.journal.records import Attachment, Message
from threadline.journal.values import ATOMS, MAX_DEPTH, dumps
from threadline.logic.typed import hints
from threadline.logic.typed.exact import fields_of

MAX_FILE_BYTES = 20 * 1024 * 1024  # for all the files of one result or message. As base64 they are a third larger.
_MAX_NAME = 255
_MEDIA_TYPE = re.compile(r"[a-z]+/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")
_TEXT = re.compile(r"text/.*|application/(json|jsonl|x-ndjson|xml|(x-)?yaml|toml|csv|sql)|.*\+(json|xml|yaml)")
_DATA_URL = re.compile(r"data:([^;,]*)(?:;[^;,]*)*?;base64,", re.IGNORECASE)
# Providers refuse a file that is plainly of another type than it claims.
_SIGNATURES = {
    "application/pdf": rb"%PDF-",
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
}


@dataclass(frozen=True, repr=False)
class File:
    """Return it from a tool, alone or inside the result, and the model gets a file or an image.

    It is checked when the tool has returned. An exception inside the tool would look like a reason to run it again.

    Attributes:
        data: The content.
        media_type: Such as "application/pdf" or "image/png". Text is UTF-8, unless this names a `charset`.
        name: What the model and people see it as.
    """

    data: bytes
    media_type: str
    name: str | None = None

    def __repr__(self) -> str:
        data = f"{len(self.data)} bytes" if isinstance(self.data, bytes) else type(self.data).__name__
        return f"File(<{data}>, {self.media_type!r:.200}, name={self.name!r:.300})"


def attach(file: File) -> Attachment:
    """The file as it is recorded. Raises ValueError."""
    if not isinstance(file.data, bytes | bytearray | memoryview):
        way_out = "Use `text.encode()`, `path.read_bytes()` or `stream.read()`"
        raise ValueError(f"a File's data must be bytes, not {type(file.data).__name__}. {way_out}")
    if not isinstance(file.media_type, str) or not isinstance(file.name, str | None):
        raise ValueError('a File\'s media type and name must be text, as in File(data, "application/pdf", "a.pdf")')
    data, header = bytes(file.data), Headers()
    _check_size(len(data))
    media_type = file.media_type.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")
    header["content-type"] = file.media_type
    if _TEXT.fullmatch(media_type) and (charset := header.get_content_charset()):
        try:
            data = data.decode(charset).encode()
        except (LookupError, ValueError):
            raise ValueError(f"a File of type {media_type} is not text in its charset, {charset[:40]!r}") from None
    attached = Attachment(media_type=media_type, data=base64.b64encode(data).decode(), name=file.name or None)
    check([attached])
    return attached


def check(files: Sequence[Attachment]) -> None:
    """Raises ValueError unless these could be the files of one result or message."""
    _check_size(sum(map(size, files)))
    for file in files:
        if not _MEDIA_TYPE.fullmatch(file.media_type):
            raise ValueError(f'{file.media_type[:80]!r} is not a media type, such as "application/pdf" or "image/png"')
        if file.name is not None and not (0 < len(file.name) <= _MAX_NAME and file.name.isprintable()):
            raise ValueError(f"a file's name must be 1 to {_MAX_NAME} printable characters")
        try:
            data = base64.b64decode(file.data, validate=True)
        except ValueError:
            raise ValueError("a file's data is not base64") from None
        _check_content(file, data)


def _check_size(total: int) -> None:
    if total > MAX_FILE_BYTES:
        raise ValueError(f"{total} bytes of files are over the limit of {MAX_FILE_BYTES}")


def _check_content(file: Attachment, data: bytes) -> None:
    what = f"a file of type {file.media_type}"
    if is_text(file):
        try:
            data.decode()
        except UnicodeError:
            raise ValueError(f"{what} is not UTF-8. Convert it, or give its real type or `charset`") from None
    elif not data:
        raise ValueError(f"{what} is empty")
    elif file.media_type in _SIGNATURES:
        found = next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), file.media_type)
        if found != file.media_type:
            raise ValueError(f"{what} holds {found}. Give that as its media type")


def separate(value: object, as_json: Callable[[object], Any]) -> tuple[Any, list[Attachment], str | None]:
    """A value's JSON with a description in place of each `File`, those files, and why any can't be given."""
    found: dict[str, Attachment] = {}
    problems: dict[str, str] = {}

    def take(file: File) -> str:
        try:
            attached = attach(file)
        except ValueError as problem:
            problems[words := f"[{file!r}]"] = str(problem)
        else:
            found[words := describe(attached)] = attached
        return words

    try:
        described = _replaced(value, take, 0)
    except Exception:  # it contains itself, or can't be walked, and so has no JSON either
        described = value
    form = as_json(described)
    # A field that a model's JSON leaves out is not for the model, and nor are its files.
    text = dumps(form) if found or problems else ""
    files = [file for words, file in found.items() if dumps(words)[1:-1] in text]
    problem = next((problem for words, problem in problems.items() if dumps(words)[1:-1] in text), None)
    try:
        _check_size(sum(map(size, files)))
    except ValueError as error:
        problem = str(error)
    return form, [] if problem else files, problem


def _replaced(value: Any, take: Callable[[File], str], depth: int) -> Any:
    """Only what holds a file is copied, so the tool's own objects stay as they are."""
    if type(value) in ATOMS:
        return value
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, File):
        return take(value)
    is_record, is_list = hints.is_record(type(value)), isinstance(value, list | tuple | deque | set | frozenset)
    if not (is_record or is_list or isinstance(value, Mapping)):
        return value
    parts: Mapping[Any, Any] = fields_of(value) if is_record else dict(enumerate(value)) if is_list else value
    changed = {key: new for key, old in parts.items() if (new := _replaced(old, take, depth + 1)) is not old}
    if not changed:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed)
    if is_record:
        value = copy.copy(value)
        for name, new in changed.items():
            object.__setattr__(value, name, new)
        return value
    return list({**parts, **changed}.values()) if is_list else {**parts, **changed}


def from_data_url(url: str, name: str | None = None) -> Attachment | None:
    """The file in a base64 `data:` URL, unchecked. None for any other text."""
    if found := _DATA_URL.match(url):
        return Attachment(media_type=found[1].lower(), data=url[found.end() :], name=name)
    return None


def size(file: Attachment) -> int:
    return len(file.data) * 3 // 4 - file.data[-2:].count("=")


def is_text(file: Attachment) -> bool:
    return bool(_TEXT.fullmatch(file.media_type))


def is_image(file: Attachment) -> bool:
    return file.media_type.startswith("image/") and not is_text(file)


def content(file: Attachment) -> bytes:
    """If the store has lost it, the sentence that says so."""
    return file.data.encode() if file.data.startswith("[") else base64.b64decode(file.data)


def file_id(file: Attachment) -> str:
    return f"sha256 {hashlib.sha256(content(file)).hexdigest()[:16]}"


def describe(file: Attachment) -> str:
    """With the hash in it, two results are equal only if their files are, so nothing else need compare bytes."""
    facts = file.data if file.data.startswith("[") else f"{size(file):,} bytes, {file_id(file)}"
    return f"[file{f' {file.name}' if file.name else ''}: {file.media_type}, {facts}]"


def in_words(message: Message) -> str:
    """A message's text, and a description of each file that the text doesn't describe already."""
    more = [describe(file) for file in message.files if file_id(file) not in message.content]
    return "\n".join(filter(None, [message.content, *more]))


def with_texts(message: Message) -> Message:
    """With its text files written out in its content, which every model can read."""
    if not (texts := [file for file in message.files if is_text(file)]):
        return message
    blocks = [f"{describe(file)}\n{content(file).decode(errors='replace')}" for file in texts]
    own = "" if message.content == describe(texts[0]) else message.content
    others = [file for file in message.files if not is_text(file)]
    return message.model_copy(update={"content": "\n\n".join(filter(None, [own, *blocks])), "files": others})


def left_out(message: Message, files: Sequence[Attachment], why: str) -> Message:
    """Without these files, and with a note, so that the model doesn't answer as if it had read them."""
    if not files:
        return message
    notes = [f"{describe(file)} is left out: {why}." for file in files]
    kept = [file for file in message.files if file not in files]
    return message.model_copy(update={"content": "\n".join(filter(None, [message.content, *notes])), "files": kept})


def abridged(messages: Any) -> Any:
    """An agent's `messages` for a person to read, with each file's size and hash in place of its data."""
    return [_abridged(message) for message in messages] if isinstance(messages, list) else messages


def _abridged(message: Any) -> Any:
    with suppress(TypeError, LookupError, ValueError):  # it has no files, or is a graph's own kind of message
        return message | {"files": [file | {"data": abridged_data(Attachment(**file))} for file in message["files"]]}
    return message


def abridged_data(file: Attachment) -> str:
    """An edit takes this in place of the data of a file that the conversation has."""
    return file.data if file.data.startswith("[") else f"({size(file):,} bytes, {file_id(file)})"
