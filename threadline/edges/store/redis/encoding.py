"""Values as text that sorts as they do, alone or joined. Bytes are kept as they are, and are in no index."""

import struct
from typing import Any

LOWEST = "n"  # of what a value can begin with. The script writes a null as "!".
END = "~"  # sorts after whatever can follow a value

_SIGN, _ALL = 1 << 63, (1 << 64) - 1


def encoded(value: str | float) -> str:
    if isinstance(value, str):
        return "s" + value.replace("\0", "\0" + END) + "\0"
    bits = int.from_bytes(struct.pack(">d", value + 0.0))  # adding turns -0.0 into 0.0
    return f"n{bits ^ (_ALL if bits & _SIGN else _SIGN):016x}"


def decoded(data: bytes | None, kind: type) -> Any:
    if data is None or kind is bytes:
        return data
    if kind is str:
        return data[1:-1].decode().replace("\0" + END, "\0")
    bits = int(data[1:], 16)
    return kind(struct.unpack(">d", (bits ^ (_SIGN if bits & _SIGN else _ALL)).to_bytes(8))[0])
