"""`RedisSaver` with no `setup`, which creates indexes, and no search, which stops at 10,000 results."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import ormsgpack
from langgraph.checkpoint.base import PendingWrite
from langgraph.checkpoint.redis import RedisSaver
from langgraph.checkpoint.redis.jsonplus_redis import JsonPlusRedisSerializer
from langgraph.checkpoint.redis.key_registry import SyncCheckpointKeyRegistry
from langgraph.checkpoint.redis.util import from_storage_safe_id, from_storage_safe_str
from langgraph.checkpoint.serde import jsonplus
from redis import Redis, RedisError

from threadline.errors import Refused, explain
from threadline.hosts.langgraph.savers import CONNECT_SECONDS, LatestOnly, Source


class _Serializer(JsonPlusRedisSerializer):
    """Redis's own imports the modules that a value names, and calls their dataclasses, even in strict mode."""

    def _revive_if_needed(self, obj: Any) -> Any:
        return self.loads_typed(("msgpack", ormsgpack.packb(_packable(obj))))


def _packable(form: Any) -> Any:
    """Its JSON, as the other savers would have packed it."""
    match form:
        case list():
            return [_packable(item) for item in form]
        case {"lc": 2, "type": "constructor", "id": ["builtins", "set"]}:
            items = form["args"][0] if "args" in form else form["kwargs"]["__set_items__"]
            return _extension(jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, ["builtins", "set", items])
        case {"lc": 1 | 2, "type": "constructor", "id": list(path)}:
            if "kwargs" not in form or form.get("args"):
                raise ValueError(f"it holds a {'.'.join(path)} in a form that is not known")
            *module, name = jsonplus.LC_REVIVER.import_mappings.get(tuple(path), path)
            return _extension(jsonplus.EXT_CONSTRUCTOR_KW_ARGS, [".".join(module), name, form["kwargs"]])
        case {"__interrupt__": True, "value": _}:
            fields = {key: form[key] for key in ("value", "id") if key in form}
            return _extension(jsonplus.EXT_CONSTRUCTOR_KW_ARGS, ["langgraph.types", "Interrupt", fields])
        case {"__send__": True, "node": node, "arg": arg} if len(form) == 3:
            return _extension(jsonplus.EXT_CONSTRUCTOR_POS_ARGS, ["langgraph.types", "Send", [node, arg]])
        case {"__delta_snapshot__": True, "value": value} if len(form) == 2:
            return _extension(jsonplus.EXT_DELTA_SNAPSHOT, value)
        case {"__bytes__": str(text)} if len(form) == 1:
            return base64.b64decode(text)
        case dict():
            return {key: _packable(item) for key, item in form.items()}
    return form


def _extension(code: int, content: Any) -> ormsgpack.Ext:
    return ormsgpack.Ext(code, ormsgpack.packb(_packable(content)))


class _Saver(LatestOnly, RedisSaver):
    def __init__(self, client: Redis, checkpoints: str, writes: str) -> None:
        super().__init__(redis_client=client, checkpoint_prefix=checkpoints, checkpoint_write_prefix=writes)
        self.serde = _Serializer(allowed_msgpack_modules=None)
        self._key_registry = SyncCheckpointKeyRegistry(client)
        self._namespaces = _namespaces(client, checkpoints)

    def threads(self) -> Iterable[str]:
        return sorted(self._namespaces)

    def namespaces(self, thread: str) -> Iterable[str]:
        return self._namespaces[thread]

    def _load_pending_writes_with_registry_check(
        self,
        thread_id: str,
        checkpoint_ns: str,
        checkpoint_id: str,
        checkpoint_has_writes: bool,
        registry_has_writes: bool,
    ) -> list[PendingWrite]:
        """A checkpoint that was stored after its writes, as under LangGraph's default durability, says it has none."""
        return super()._load_pending_writes_with_registry_check(thread_id, checkpoint_ns, checkpoint_id, True, True)

    def _deserialize_channel_values(self, channel_values: dict[str, Any]) -> dict[str, Any]:
        """Its own logs an error, and gives the value unread."""
        assert isinstance(self.serde, _Serializer)
        return dict(self.serde._revive_if_needed(channel_values))


def _namespaces(client: Redis, prefix: str) -> dict[str, set[str]]:
    """By thread. A key is PREFIX:THREAD:NAMESPACE:ID, but those may hold colons, so one document of each is read."""
    found: dict[str, set[str]] = {}
    seen = set()
    for key in client.scan_iter(match=re.sub(r"([*?\[\]\\])", r"\\\1", prefix) + ":*", count=1000):
        if (group := key.rpartition(b":")[0]) not in seen:
            document: Any = client.json().get(key)
            if isinstance(document, dict) and "thread_id" in document:  # or it has just expired
                seen.add(group)
                thread = from_storage_safe_id(document["thread_id"])
                found.setdefault(thread, set()).add(from_storage_safe_str(document["checkpoint_ns"]))
    return found


@contextmanager
def opened(source: str, checkpoints: str = "checkpoint", writes: str = "checkpoint_write") -> Iterator[Source]:
    try:
        with _client(source) as client:
            saver = _Saver(client, checkpoints, writes)
            if not saver.threads():
                raise Refused(
                    f'That Redis has no keys of a RedisSaver that begin with "{checkpoints}:". '
                    "Check the URL's database, or give the saver's prefixes with --checkpoints and --writes."
                )
            yield Source(saver, saver.threads, (RedisError,))
    except RedisError as error:
        if "unknown command" in str(error):
            raise Refused("That Redis has no JSON module, so it can't hold a RedisSaver's threads.") from None
        raise Refused(f"The Redis source can't be read. {explain(error)}") from None


def _client(source: str) -> Redis:
    try:
        parts = urlsplit(source)
        if "@" not in parts.path + parts.query + parts.fragment:  # where a stray "/" would have moved the password
            return Redis.from_url(source, socket_connect_timeout=CONNECT_SECONDS)
    except ValueError:
        pass
    raise Refused(
        "The source's URL can't be read. It looks like redis://USER:PASSWORD@HOST:6379, "
        "with any @, / or % in the password percent-encoded."
    )
