"""Taking large and repeated values out of a JSON document, and putting them back.

A value that is taken out leaves `null`. Its path goes in a list beside the data, so that nothing in a user's
own values can be mistaken for a reference.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from threadline.journal.values import dumps

LARGE_BYTES = 128 * 1024  # bytes. Anything bigger stays out of Temporal's history.
MAX_VALUE_BYTES = 32 * 1024 * 1024  # the limit for one message or result
_OUTER = 900 * 1024  # the outermost lists and objects go only if a payload couldn't hold them
_REPEATED = 256

Path = list[str | int]


def pack(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The document without its large values or repeats of long text, and the large values by hash."""
    size = len(dumps(document).encode())
    if size < 2 * _REPEATED:
        return document, {}
    first: dict[str, Path] = {}
    same: list[list[Path]] = []
    large: list[list[Any]] = []
    values: dict[str, bytes] = {}

    def walk(node: Any, path: Path) -> Any:
        if isinstance(node, str):
            if len(node) < _REPEATED:
                return node
            if first.setdefault(node, path) is not path:
                same.append([path, first[node]])
                return None
        elif isinstance(node, dict):
            node = {key: walk(item, [*path, key]) for key, item in node.items()}
        elif isinstance(node, list):
            node = [walk(item, [*path, index]) for index, item in enumerate(node)]
        else:
            return node
        if size > LARGE_BYTES and path:
            data = dumps(node).encode()
            outer = path[0] == "entries" and len(path) <= 2
            if len(data) > (_OUTER if outer else LARGE_BYTES):
                digest = hashlib.sha256(data).hexdigest()
                values[digest] = data
                large.append([path, digest, len(data)])
                return None
        return node

    packed: dict[str, Any] = walk(document, [])
    if len(dumps(same)) > LARGE_BYTES // 8:  # so many repeats that the references would be large themselves
        return _pack_whole(document)
    if large:
        packed["$large"] = large
    if same:
        packed["$same"] = same
    return packed, values


def _pack_whole(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    packed, values = dict(document), {}
    for key, item in document.items():
        if len(data := dumps(item).encode()) > LARGE_BYTES:
            digest = hashlib.sha256(data).hexdigest()
            values[digest], packed[key] = data, None
            packed.setdefault("$large", []).append([[key], digest, len(data)])
    return packed, values


def large_values(packed: dict[str, Any]) -> dict[str, int]:
    """The hash and size of each large value that a packed document refers to."""
    return {digest: size for _, digest, size in packed.get("$large", [])}


def unpack(
    packed: dict[str, Any], load: Callable[[str], bytes | None], lost: list[str] | None = None
) -> dict[str, Any]:
    """Undo `pack`, in place. A large value that is gone becomes a sentence that says so, which `lost` collects."""
    for path, digest, size in reversed(packed.pop("$large", [])):  # outer values first
        data = load(digest)
        sentence = f"[threadline: a value of {size} bytes was lost with its store (sha256 {digest})]"
        _parent(packed, path)[path[-1]] = sentence if data is None else json.loads(data)
        if data is None and lost is not None:
            lost.append(sentence)
    for path, source in packed.pop("$same", []):
        _parent(packed, path)[path[-1]] = _parent(packed, source)[source[-1]]
    return packed


def _parent(node: Any, path: Path) -> Any:
    for key in path[:-1]:
        node = node[key]
    return node
