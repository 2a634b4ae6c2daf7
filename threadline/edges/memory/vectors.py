"""Exact nearest neighbours among unit vectors of 32-bit floats."""

from collections.abc import Iterator

import numpy as np

from threadline.errors import SettingError

_FIRST = 256  # a search seldom reads further, so only these are sorted at first


class Vectors:
    def __init__(self, size: int) -> None:
        """`size` is a vector's length in bytes."""
        self._size = size
        self._matrix = np.zeros((0, size // 4), np.float32)
        self._present = np.zeros(0, np.bool_)

    def put(self, position: int, vector: bytes | None) -> None:
        if position >= len(self._present):
            more = position + position // 4 + 16 - len(self._present)
            self._matrix, self._present = np.pad(self._matrix, ((0, more), (0, 0))), np.pad(self._present, (0, more))
        if vector:
            self._matrix[position] = self._array(vector)
        self._present[position] = bool(vector)

    def nearest(self, vector: bytes) -> Iterator[tuple[int, float]]:
        """Positions with their cosine similarity, nearest first."""
        positions = np.flatnonzero(self._present)
        distances = -(self._matrix @ self._array(vector))[positions]
        split = np.argpartition(distances, _FIRST) if len(positions) > _FIRST else np.arange(len(positions))
        for part in (split[:_FIRST], split[_FIRST:]):
            ordered = part[np.argsort(distances[part])]
            yield from zip(positions[ordered].tolist(), (-distances[ordered]).tolist(), strict=True)

    def _array(self, vector: bytes) -> "np.typing.NDArray[np.float32]":
        if len(vector) != self._size:
            raise SettingError(
                f"The embedding model has given vectors of both {self._size // 4} and {len(vector) // 4} numbers. "
                "Give each model its own name in THREADLINE_EMBEDDING_MODEL."
            )
        return np.frombuffer(vector, "<f4")
