"""A checkpoint, and the JSON text in which both history and the store hold it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from itertools import chain
from typing import Any

from pydantic import Field, TypeAdapter

from threadline.errors import DamagedJournal, explain
from threadline.journal import formats
from threadline.journal.entries import Entry
from threadline.journal.packing import pack, unpack
from threadline.journal.records import Record, Status
from threadline.journal.values import dumps


def _lowest_format(fields: dict[str, Any]) -> int:
    return formats.lowest(chain([f"Checkpoint.status={fields['status']}"], formats.features(fields["entries"])))


class Checkpoint(Record):
    """The entries that were written together."""

    seq: int
    """Its number, from 1. A fork goes on counting from the checkpoint that it starts at."""
    run: str
    """The Temporal run that wrote it."""
    at: datetime
    """When it was written."""
    status: Status
    """The session's status after these entries."""
    entries: list[Entry]
    """The entries, in order."""
    format: int = Field(default_factory=_lowest_format)
    """The version of the stored format that it is stamped with."""
    parent_hash: str = ""
    """The hash of the checkpoint before."""
    hash: str = ""
    """The hash of its encoded text, which includes `parent_hash`."""
    lost: list[str] = Field(default=[], exclude=True)
    """The sentences that stand in for values which the store lacks."""

    @property
    def id(self) -> str:
        """Its number as text, as views give it."""
        return str(self.seq)


@dataclass(frozen=True)
class EncodedCheckpoint:
    """A checkpoint as JSON text, without its large values. The text is never written again."""

    seq: int
    text: str
    large: dict[str, bytes] = field(default_factory=dict)  # only on its way into the store

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]

    @cached_property
    def size(self) -> int:
        """In bytes."""
        return len(self.text.encode())

    def document(self) -> formats.Document:
        """The text, parsed. The keys around `entries` are the same in every format. Raises ValueError."""
        document: formats.Document = json.loads(self.text)
        return document

    @classmethod
    def from_history(cls, document: formats.Document) -> "EncodedCheckpoint":
        """Undo `document`. The text comes out the same to the byte, so long as the keys kept their order."""
        return cls(document["seq"], dumps(document))


def encode_checkpoint(checkpoint: Checkpoint) -> EncodedCheckpoint:
    packed, large = pack(
        {
            "format": checkpoint.format,
            "seq": checkpoint.seq,
            "parent_hash": checkpoint.parent_hash,
            "run": checkpoint.run,
            "at": checkpoint.at.isoformat(),
            "status": checkpoint.status,
            "entries": _dump(checkpoint.entries),
        }
    )
    return EncodedCheckpoint(checkpoint.seq, dumps(packed), large)


def decode_checkpoint(session: str, encoded: EncodedCheckpoint, load: Callable[[str], bytes | None]) -> Checkpoint:
    """`load` gives a large value by its hash. Raises NewerFormat or DamagedJournal."""
    try:
        document = encoded.document()
        formats.require(document["format"], f'Session "{session}" has a checkpoint')
        lost: list[str] = []
        document = unpack(document, load, lost)
        entries = formats.upgraded(document["entries"], document["format"])
        return Checkpoint.model_validate({**document, "entries": entries, "hash": encoded.hash, "lost": lost})
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedJournal(
            f'Checkpoint {encoded.seq} of session "{session}" can\'t be read ({explain(error)}).',
            f"Check it with: threadline verify {session}",
        ) from error


def dump_entries(entries: Sequence[Entry]) -> list[formats.Document] | formats.Document:
    """Entries that are in no checkpoint yet: a bare list in format 1, and an object with a stamp after it."""
    stamp = formats.stamp(formats.needed_by(entries))
    return stamp | {"entries": _dump(entries)} if stamp else _dump(entries)


def load_entries(session: str, dumped: Any) -> list[Entry]:
    """Undo `dump_entries`. Raises NewerFormat."""
    number, entries = (dumped["format"], dumped["entries"]) if isinstance(dumped, dict) else (1, dumped)
    formats.require(number, f'A step of session "{session}" has left a record')
    return _entry_list().validate_python(formats.upgraded(entries, number))


def _dump(entries: Sequence[Entry]) -> list[formats.Document]:
    return [{"type": entry.type, **entry.model_dump(mode="json", exclude_defaults=True)} for entry in entries]


@cache
def _entry_list() -> TypeAdapter[list[Entry]]:
    return TypeAdapter(list[Entry])
