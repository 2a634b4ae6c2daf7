"""Conversations in an API's form. They are kept between requests, so that each request writes only what is new."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from threadline.edges.models.wire import CallIds, Json
from threadline.journal.records import Message

_MIN_MESSAGES = 8  # of a conversation that is kept
_MAX_BYTES = 32 * 1024 * 1024  # of all
_OVERHEAD = 2000  # bytes that an item holds on to, about, beside its text
_JSON = json.JSONEncoder(
    ensure_ascii=False,
    separators=(",", ":"),
    allow_nan=False,
    default=partial(TypeAdapter(Any).dump_python, mode="json", by_alias=True, exclude_unset=True),  # as `openai` does
)


class Items(list[Json]):
    """A body's conversation, which knows its own JSON."""

    texts: list[bytes]  # each of some items in a row, with a comma after each


@dataclass
class Written:
    ids: CallIds
    messages: list[Message] = field(default_factory=list)
    native_names: set[str] = field(default_factory=set)  # of the provider's own items and fields in it
    items: list[Json] = field(default_factory=list)
    texts: list[bytes] = field(default_factory=list)
    size: int = 0

    def is_start_of(self, messages: Sequence[Message]) -> bool:
        """One reply's results are written together."""
        count = len(self.messages)
        return list(messages[:count]) == self.messages and all(new.role != "tool" for new in messages[count:][:1])


Write = Callable[[Written, Sequence[Message]], list[Json]]  # the items for messages that follow those written


class Conversations:
    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Written] = OrderedDict()
        self._size, self._guard = 0, threading.Lock()

    def write(
        self, messages: Sequence[Message], form: Hashable, ids: CallIds, write: Write, first: Sequence[Json] = ()
    ) -> tuple[Items, set[str]]:
        """`form` stands for all that `ids` and `write` depend on. `first` goes before the messages."""
        # Not the first message, which may be a summary that is made anew each time.
        key = (id(messages[1]), form) if len(messages) >= _MIN_MESSAGES else None
        written = self._take(key)
        written = written if written and written.is_start_of(messages) else Written(ids)
        new = messages[len(written.messages) :]
        text = _text(added := write(written, new))
        written.messages += new
        written.items += added
        written.texts.append(text)
        written.size += len(text) + _OVERHEAD * len(added)
        items, native_names = Items([*first, *written.items]), set(written.native_names)
        items.texts = [_text(first), *written.texts]
        if key and written.size <= _MAX_BYTES:
            self._keep(key, written)
        return items, native_names

    def _take(self, key: Hashable) -> Written | None:
        with self._guard:
            if found := self._kept.pop(key, None):
                self._size -= found.size
            return found

    def _keep(self, key: Hashable, written: Written) -> None:
        with self._guard:
            if self._kept.setdefault(key, written) is written:
                self._size += written.size
            while self._size > _MAX_BYTES:
                self._size -= self._kept.popitem(last=False)[1].size


def encoded(body: Json) -> bytes:
    name, items = next((name, value) for name, value in body.items() if isinstance(value, Items))
    rest = _JSON.encode({other: value for other, value in body.items() if other != name})
    texts = [text for text in items.texts if text] or [b","]
    return b"".join([f'{rest[:-1]},"{name}":['.encode(), *texts[:-1], texts[-1][:-1], b"]}"])


def _text(items: Sequence[Json]) -> bytes:
    return f"{_JSON.encode(items)[1:-1]},".encode() if items else b""
