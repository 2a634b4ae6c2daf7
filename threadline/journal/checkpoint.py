"""A checkpoint, and the encoded form in which both history and the store hold it."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter

from threadline.errors import DamagedJournal, StoreError, explain
from threadline.journal.entries import Entry
from threadline.journal.packing import pack, unpack
from threadline.journal.records import Record, Status
from threadline.journal.values import dumps

FORMAT = 1


class Checkpoint(Record):
    """The entries that one advance wrote."""

    seq: int  # counts from 1. A fork goes on counting from the checkpoint that it starts at.
    run: str  # the Temporal run that wrote it
    at: datetime
    status: Status  # the session's, after these entries
    entries: list[Entry]
    parent_hash: str = ""
    hash: str = ""  # of the encoded text, which includes `parent_hash`

    @property
    def id(self) -> str:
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

    @classmethod
    def from_history(cls, document: dict[str, Any]) -> "EncodedCheckpoint":
        return cls(document["seq"], dumps(document))


def dump_entries(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    return [{"type": entry.type, **entry.model_dump(mode="json", exclude_defaults=True)} for entry in entries]


@cache
def _entry_list() -> TypeAdapter[list[Entry]]:
    return TypeAdapter(list[Entry])


def load_entries(documents: Any) -> list[Entry]:
    return _entry_list().validate_python(documents)


def encode_checkpoint(checkpoint: Checkpoint) -> EncodedCheckpoint:
    packed, large = pack(
        {
            "format": FORMAT,
            "seq": checkpoint.seq,
            "parent_hash": checkpoint.parent_hash,
            "run": checkpoint.run,
            "at": checkpoint.at.isoformat(),
            "status": checkpoint.status,
            "entries": dump_entries(checkpoint.entries),
        }
    )
    return EncodedCheckpoint(checkpoint.seq, dumps(packed), large)


def decode_checkpoint(session: str, encoded: EncodedCheckpoint, load: Callable[[str], bytes | None]) -> Checkpoint:
    """`load` gives a large value by its hash."""
    try:
        document = json.loads(encoded.text)
        if document["format"] > FORMAT:
            raise StoreError(
                f'Session "{session}" has a checkpoint in format {document["format"]}, and this threadline '
                f"reads up to format {FORMAT}. Upgrade threadline."
            )
        return Checkpoint.model_validate({**unpack(document, load), "hash": encoded.hash})
    except (ValueError, LookupError, TypeError) as error:
        raise DamagedJournal(
            f'Checkpoint {encoded.seq} of session "{session}" can\'t be read ({explain(error)}). '
            f"Check it with: threadline verify {session}"
        ) from error
