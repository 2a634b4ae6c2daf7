"""A checkpoint saver in memory, whose threads go to and from plain JSON.

A thread's JSON has the latest checkpoint of each namespace that a resume would read, and not the thread's id. Its
layout is the same from one checkpoint to the next, so that the journal stores only what is new.
"""

import builtins
import threading
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    writes_sort_key,
)
from langgraph.checkpoint.serde.types import ERROR, _DeltaSnapshot, _TranscriptWrite

from threadline.errors import DefinitionError
from threadline.hosts.langgraph.codec import decode, encode

FORMAT = 1


class Write(NamedTuple):
    path: str
    task: str
    place: int
    channel: str
    value: Any


class Record(TypedDict):
    """One checkpoint as JSON. It is replaced, and never changed."""

    checkpoint: dict[str, Any]  # without its values
    parent: str | None
    metadata: dict[str, Any]
    values: dict[str, Any]
    replay: dict[str, list[Any]]  # for a `DeltaChannel`, the writes since its value in `values`


class Place(NamedTuple):
    thread: str
    namespace: str

    @classmethod
    def of(cls, config: RunnableConfig) -> "Place":
        return cls(str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", ""))

    def config(self, id: str | None = None) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread, "checkpoint_ns": self.namespace, "checkpoint_id": id}}


def encode_channel(name: str, value: Any) -> Any:
    return encode(value.value if isinstance(value, _DeltaSnapshot) else value, f'The channel "{name}"')


def decode_channel(name: str, form: Any) -> Any:
    return decode(form, f'The channel "{name}"')


def messages_in(record: Record) -> list[Any]:
    """With no reducer, which only its graph has. That is enough to find the last reply."""
    parts = decode_channel("messages", [record["values"].get("messages", []), *record["replay"].get("messages", ())])
    return [message for part in parts for message in (part if isinstance(part, list) else [part])]


def is_live(namespace: str, latest: Mapping[str, Record]) -> bool:
    """Whether it keeps its own state (it has no task's id in its name), or its task's superstep hasn't ended."""
    parents = latest[namespace]["metadata"].get("parents", {})
    return ":" not in namespace or all(
        latest[above]["checkpoint"]["id"] == id for above, id in parents.items() if above in latest
    )


class Saver(BaseCheckpointSaver[int]):
    """Without `history`, it keeps only the latest checkpoint of a namespace."""

    def __init__(self, *, history: bool = True) -> None:
        super().__init__()
        self._history = history
        self._lock = threading.RLock()
        self._records: dict[Place, dict[str, Record]] = {}
        self._writes: dict[tuple[Place, str], dict[tuple[str, int], Write]] = {}

    def load(self, thread: str, saved: Mapping[str, Any]) -> None:
        if saved.get("format") != FORMAT:
            raise DefinitionError("This session's state wasn't saved by LangGraph under this release of threadline.")
        for namespace, stored in saved["namespaces"].items():
            record = cast(Record, {key: item for key, item in stored.items() if key != "writes"})
            self.replace(Place(thread, namespace), record, [Write(*write) for write in stored["writes"]])

    def dump(self, thread: str) -> dict[str, Any]:
        with self._lock:
            latest = self.latest(thread)
            namespaces = {
                namespace: {**record, "writes": [[*write] for write in self.writes(Place(thread, namespace), record)]}
                for namespace, record in latest.items()
                if is_live(namespace, latest)
            }
        return {"format": FORMAT, "namespaces": namespaces}

    def latest(self, thread: str) -> dict[str, Record]:
        """By namespace."""
        with self._lock:
            return {place.namespace: all[max(all)] for place, all in self._records.items() if place.thread == thread}

    def writes(self, place: Place, record: Record) -> builtins.list[Write]:
        """In the order in which LangGraph applies them."""
        with self._lock:
            found = self._writes.get((place, record["checkpoint"]["id"]), {}).values()
            return sorted(found, key=lambda write: writes_sort_key(write.path, write.task, write.place))

    def replace(self, place: Place, record: Record, writes: Sequence[Write]) -> None:
        with self._lock:
            id = record["checkpoint"]["id"]
            self._records.setdefault(place, {})[id] = record
            self._writes[place, id] = {(write.task, write.place): write for write in writes}

    def record(self, place: Place, id: str | None = None) -> Record | None:
        with self._lock:
            records = self._records.get(place, {})
            return records.get(id or max(records, default=""))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        place = Place.of(config)
        record = self.record(place, get_checkpoint_id(config))
        return self._tuple(place, record) if record else None

    def _tuple(self, place: Place, record: Record) -> CheckpointTuple:
        values = {
            name: decode_channel(name, form) for name, form in record["values"].items() if name not in record["replay"]
        }
        return CheckpointTuple(
            place.config(record["checkpoint"]["id"]),
            cast(Checkpoint, {**decode(record["checkpoint"], "A checkpoint"), "channel_values": values}),
            decode(record["metadata"], "A checkpoint's metadata"),
            place.config(record["parent"]) if record["parent"] else None,
            [(w.task, w.channel, decode_channel(w.channel, w.value)) for w in self.writes(place, record)],
        )

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted = config["configurable"] if config else {}
        end = get_checkpoint_id(before) if before else None
        fields = {key: encode(value, "A filter") for key, value in (filter or {}).items()}
        with self._lock:
            found = [
                (id, place, record)
                for place, records in self._records.items()
                if str(wanted.get("thread_id", place.thread)) == place.thread
                and wanted.get("checkpoint_ns") in (None, place.namespace)
                for id, record in records.items()
                if wanted.get("checkpoint_id") in (None, id)
                and (end is None or id < end)
                and all(record["metadata"].get(key) == value for key, value in fields.items())
            ]
        for _, place, record in sorted(found, key=lambda item: item[0], reverse=True)[:limit]:
            yield self._tuple(place, record)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        place, parent_id = Place.of(config), get_checkpoint_id(config)
        parent = self.record(place, parent_id) if parent_id else None
        before = parent["values"] if parent else {}
        values, replay = {}, {}
        # All of them, and not only `new_versions`, since a node may have changed one in place.
        for name, value in checkpoint["channel_values"].items():
            if isinstance(value, _TranscriptWrite):
                added = encode_channel(name, [entry.value for entry in value.entries])
                values[name] = before.get(name, [])[: value.base] + added
            else:
                values[name] = encode_channel(name, value)
        for name in metadata.get("counters_since_delta_snapshot", {}):
            if parent and name not in values and name in checkpoint["channel_versions"]:
                written = [write.value for write in self.writes(place, parent) if write.channel == name]
                replay[name] = parent["replay"].get(name, []) + written
                if name in before:
                    values[name] = before[name]
        record = Record(
            checkpoint=encode({k: v for k, v in checkpoint.items() if k != "channel_values"}, "A checkpoint"),
            parent=parent_id,
            metadata=encode(dict(metadata), "A checkpoint's metadata"),
            values=values,
            replay=replay,
        )
        with self._lock:
            records = self._records.setdefault(place, {})
            if not self._history:
                # Ids are times, and the clock of the worker that made an earlier one may have been ahead.
                for id in records.keys() - {checkpoint["id"]}:
                    del records[id]
                    self._writes.pop((place, id), None)
            records[checkpoint["id"]] = record
        return place.config(checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        made = []
        for place, (channel, value) in enumerate(writes):
            form = encode_channel(
                channel, repr(value) if channel == ERROR and isinstance(value, BaseException) else value
            )
            made.append(Write(task_path, task_id, WRITES_IDX_MAP.get(channel, place), channel, form))
        with self._lock:
            stored = self._writes.setdefault((Place.of(config), config["configurable"]["checkpoint_id"]), {})
            for write in made:
                if write.place < 0 or (task_id, write.place) not in stored:
                    stored[task_id, write.place] = write

    def delete_thread(self, thread_id: str) -> None:
        with self._lock:
            self._records = {place: all for place, all in self._records.items() if place.thread != thread_id}
            self._writes = {key: all for key, all in self._writes.items() if key[0].thread != thread_id}

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        record = self.record(Place.of(config), get_checkpoint_id(config))
        histories = {name: DeltaChannelHistory(writes=[]) for name in channels}
        for name, history in histories.items():
            if record and name in record["replay"]:
                history["writes"] = [("", name, value) for value in decode_channel(name, record["replay"][name])]
                if name in record["values"]:
                    history["seed"] = decode_channel(name, record["values"][name])
        return histories

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for found in self.list(config, filter=filter, before=before, limit=limit):
            yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self.put(config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        self.delete_thread(thread_id)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self.get_delta_channel_history(config=config, channels=channels)
