"""Searching memories, by words or by meaning.

The database can't search what is encrypted, so each process keeps an index of the namespaces that it searches.
A search first reads the rows that have changed, so it sees every write that was committed before it began.
"""

import math
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from threadline.edges import clock
from threadline.edges.memory.embeddings import Embedder
from threadline.edges.memory.matching import text_of
from threadline.edges.memory.terms import terms
from threadline.edges.store.memories import Memories, Saved, Vector
from threadline.logic.programs.context import MemoryItem

if TYPE_CHECKING:
    from threadline.edges.memory.vectors import Vectors

_MAX_CACHED = 250_000  # memories over all indexes, beyond which the least recently searched go
_MAX_INDEXES = 1000
_BATCH = 64  # texts that are embedded, and saved, at a time

Ranking = Iterable[tuple[int, float | None]]  # positions and scores, best first


class MemorySearch:
    """A process's search indexes. With no embedder it searches by words."""

    def __init__(self, memories: Memories, embedder: Embedder | None) -> None:
        self._memories, self.embedder = memories, embedder
        self._indexes: OrderedDict[tuple[str, ...], _Index] = OrderedDict()
        self._guard = threading.Lock()

    def close(self) -> None:
        if self.embedder:
            self.embedder.close()

    def search(
        self, namespace: tuple[str, ...], query: str | None, wanted: Callable[[Any], bool], limit: int
    ) -> list[MemoryItem]:
        asked = self.embedder.embed([query])[0] if query and self.embedder else None
        index = self._index(namespace)
        with index.lock:
            self._refresh(index, namespace)
            now = clock.seconds()
            if asked:
                ranking = self._by_meaning(index, namespace, asked, now)
            else:
                ranking = index.by_words(query) if query else index.by_age()
            rows = ((index.rows[position], score) for position, score in ranking)
            return list(islice((row.item(score) for row, score in rows if row.live(now) and wanted(row.value)), limit))

    def vector(self, key: str, value: Any) -> Vector | None:
        return Vector(self.embedder.name, self.embedder.embed([text_of(key, value)])[0]) if self.embedder else None

    def _index(self, namespace: tuple[str, ...]) -> "_Index":
        with self._guard:
            index = self._indexes.pop(namespace, None) or _Index()
            cached = sum(len(other.rows) for other in self._indexes.values())
            while cached > _MAX_CACHED or len(self._indexes) >= _MAX_INDEXES:
                cached -= len(self._indexes.popitem(last=False)[1].rows)
            self._indexes[namespace] = index
            return index

    def _refresh(self, index: "_Index", namespace: tuple[str, ...]) -> None:
        epoch, stamp = self._memories.clock()
        if epoch != index.epoch or stamp < index.stamp:
            index.reset(epoch)
        if stamp > index.stamp:
            model = self.embedder.name if self.embedder else None
            for row, vector in self._memories.changes(namespace, index.stamp, model):
                index.put(row, vector)
            index.stamp = stamp

    def _by_meaning(self, index: "_Index", namespace: tuple[str, ...], asked: bytes, now: float) -> Ranking:
        """First embeds what was written with no model set, with another, or while the endpoint was down."""
        assert self.embedder
        missing = [row for position in index.unembedded if (row := index.rows[position]).live(now)]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            vectors = self.embedder.embed([text_of(row.key or "", row.value) for row in batch])
            name = self.embedder.name
            self._memories.add_vectors((row, Vector(name, data)) for row, data in zip(batch, vectors, strict=True))
        if missing:
            self._refresh(index, namespace)
        return index.vectors.nearest(asked) if index.vectors else ()


class _Index:
    """One namespace and those below it. A memory keeps its position for as long as the index lives."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reset("")

    def reset(self, epoch: str) -> None:
        self.epoch, self.stamp = epoch, 0
        self.rows: list[Saved] = []
        self.vectors: Vectors | None = None
        self.unembedded: set[int] = set()
        self._positions: dict[str, int] = {}
        self._words: _Words | None = None

    def put(self, row: Saved, vector: bytes | None) -> None:
        name = row.path + row.slot
        if name not in self._positions:
            if row.key is None:
                return
            self._positions[name] = len(self.rows)
            self.rows.append(row)
        position = self._positions[name]
        if self._words:
            self._words.remove(position, self.rows[position])
            self._words.add(position, row)
        self.rows[position] = row
        (self.unembedded.add if row.key is not None and not vector else self.unembedded.discard)(position)
        if vector and self.vectors is None:
            from threadline.edges.memory.vectors import Vectors

            self.vectors = Vectors(len(vector))
        if self.vectors:
            self.vectors.put(position, vector)

    def by_age(self) -> Ranking:
        ages = [row.updated_at for row in self.rows]
        return ((position, None) for position in sorted(range(len(ages)), key=ages.__getitem__, reverse=True))

    def by_words(self, query: str) -> Ranking:
        if self._words is None:
            self._words = _Words()
            for position, row in enumerate(self.rows):
                self._words.add(position, row)
        return self._words.rank(query)


class _Words:
    """An inverted index, ranked by BM25."""

    def __init__(self) -> None:
        self._postings: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._lengths: dict[int, int] = {}

    def add(self, position: int, row: Saved) -> None:
        if row.key is not None:
            found = terms(text_of(row.key, row.value))
            self._lengths[position] = len(found)
            for word, count in Counter(found).items():
                self._postings[word][position] = count

    def remove(self, position: int, row: Saved) -> None:
        if self._lengths.pop(position, None):
            for word in set(terms(text_of(row.key or "", row.value))):
                del self._postings[word][position]
                if not self._postings[word]:
                    del self._postings[word]

    def rank(self, query: str) -> Iterator[tuple[int, float]]:
        scores: defaultdict[int, float] = defaultdict(float)
        lengths = self._lengths
        per_word = 0.9 * len(lengths) / (sum(lengths.values()) or 1)  # k1 = 1.2 and b = 0.75
        for word in dict.fromkeys(terms(query, asked=True)):
            holders = self._postings.get(word, {})
            weight = 2.2 * math.log(1 + (len(lengths) - len(holders) + 0.5) / (len(holders) + 0.5))
            for position, count in holders.items():
                scores[position] += weight * count / (count + 0.3 + per_word * lengths[position])
        return ((position, scores[position]) for position in sorted(scores, key=scores.__getitem__, reverse=True))
