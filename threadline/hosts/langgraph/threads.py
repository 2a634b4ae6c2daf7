"""Copies a thread from another saver into our saver's JSON, with none of the application's code."""

import copy
from collections import Counter
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import EXT_DELTA_SNAPSHOT, EXT_TRANSCRIPT_REF
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef

from threadline.hosts.langgraph.codec import encode
from threadline.hosts.langgraph.packed import Extension
from threadline.hosts.langgraph.saver import Place, Record, Saver, Write, encode_channel

_OWN_CHANNELS = ("__", "branch:", "join:", "start:")
_METADATA = ("source", "step", "parents", "counters_since_delta_snapshot")  # the rest is config, which may hold keys


def saved_thread(source: BaseCheckpointSaver[Any], thread_id: str) -> Any:
    """What the adapter goes on from, or None if there is no such thread. Raises DefinitionError."""
    reader = copy.copy(source)
    reader.serde = _without_classes(source.serde)
    latest: dict[str, CheckpointTuple] = {}
    for found in reader.list({"configurable": {"thread_id": thread_id}}):
        namespace = Place.of(found.config).namespace
        if namespace not in latest or found.checkpoint["id"] > latest[namespace].checkpoint["id"]:
            latest[namespace] = found
    if "" not in latest:
        return None
    saver = Saver()
    for namespace, found in sorted(latest.items()):
        if ":" not in namespace or found.metadata.get("parents", {}).get("") == latest[""].checkpoint["id"]:
            saver.replace(Place(thread_id, namespace), _record(reader, found), _writes(found))
    return saver.dump(thread_id)


def _without_classes(serde: Any) -> Any:
    serde = copy.copy(serde)
    if hasattr(serde, "cipher"):
        serde.serde = _without_classes(serde.serde)
    else:
        serde._unpack_ext_hook = _keep_packed
    return serde


def _keep_packed(code: int, data: bytes) -> Any:
    if code not in (EXT_DELTA_SNAPSHOT, EXT_TRANSCRIPT_REF):
        return Extension(code, data)
    inner = ormsgpack.unpackb(data, ext_hook=_keep_packed, option=ormsgpack.OPT_NON_STR_KEYS)
    return _DeltaSnapshot(inner) if code == EXT_DELTA_SNAPSHOT else _TranscriptRef(*inner)


def _record(reader: BaseCheckpointSaver[Any], found: CheckpointTuple) -> Record:
    checkpoint: dict[str, Any] = dict(found.checkpoint)
    values, replay = dict(checkpoint.pop("channel_values")), {}
    # Any channel with no value may be a `DeltaChannel`: only the graph knows.
    empty = [name for name in checkpoint["channel_versions"] if not (name in values or name.startswith(_OWN_CHANNELS))]
    for name, history in reader.get_delta_channel_history(config=found.config, channels=empty).items():
        replay[name] = encode_channel(name, [write[2] for write in history["writes"]])
        if "seed" in history:
            values[name] = history["seed"]
    for name, value in values.items():
        if isinstance(value, _TranscriptRef):
            values[name] = [entry.value for entry in reader.get_transcript(config=found.config, ref=value).entries]
    checkpoint["channel_versions"] = _numbered(checkpoint["channel_versions"])
    checkpoint["versions_seen"] = {node: _numbered(seen) for node, seen in checkpoint["versions_seen"].items()}
    return Record(
        checkpoint=encode(checkpoint, "A checkpoint"),
        parent=None,
        metadata=encode({key: item for key, item in found.metadata.items() if key in _METADATA}, "Its metadata"),
        values={name: encode_channel(name, value) for name, value in values.items()},
        replay=replay,
    )


def _numbered(versions: dict[str, Any]) -> dict[str, int]:
    """Most savers write a version as text: a count, a dot, and a random number."""
    return {name: int(str(version).partition(".")[0] or 0) for name, version in versions.items()}


def _writes(found: CheckpointTuple) -> list[Write]:
    counts = Counter[str]()
    writes = []
    for task, channel, value in found.pending_writes or ():
        writes.append(
            Write("", task, WRITES_IDX_MAP.get(channel, counts[task]), channel, encode_channel(channel, value))
        )
        counts[task] += 1
    return writes
