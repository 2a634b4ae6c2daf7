"""Embeddings from any OpenAI-compatible endpoint."""

import math
import os
import re
import struct
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from threadline.errors import EmbeddingFailed, SettingError, missing_extra

if TYPE_CHECKING:
    from openai import OpenAI

_MAX_TEXT_BYTES = 8000  # a token is at least a byte, and OpenAI's models take 8,192.
_MIN_TEXT_BYTES = 250  # a text that is refused at this length is refused for another reason
_TOO_MUCH = (400, 413, 422)  # how servers refuse too many texts or too long a one. They share no wording.
_TOO_LONG = re.compile("too (large|long)|context length")  # llama.cpp and Ollama say so with a 500


class _Miscounted(ValueError):
    """Some servers embed only as many texts as they take."""


class Embedder:
    """Turns texts into vectors, with the model that the environment names."""

    def __init__(self, model: str, url: str, key: str, dimensions: int | None) -> None:
        self._model, self._url, self._key, self._dimensions = model, url, key, dimensions
        self.name = f"{model}:{dimensions}" if dimensions else model  # vectors compare only under one name
        self._batch = 2048  # texts in one request. It shrinks to what the server takes.

    @classmethod
    def from_env(cls) -> "Embedder | None":
        model, url, key, dimensions = (
            os.environ.get(f"THREADLINE_EMBEDDING_{name}", "").strip()
            for name in ("MODEL", "BASE_URL", "API_KEY", "DIMENSIONS")
        )
        if not model:
            return None
        if not find_spec("numpy"):
            raise SettingError(missing_extra("THREADLINE_EMBEDDING_MODEL", "search"))
        if dimensions and not (dimensions.isdecimal() and int(dimensions)):
            raise SettingError(f'THREADLINE_EMBEDDING_DIMENSIONS must be a number such as 256, not "{dimensions}".')
        if not url:  # the chat model's key goes only to the chat model's server
            url = os.environ.get("OPENAI_BASE_URL", "").strip() or "https://api.openai.com/v1"
            key = key or os.environ.get("OPENAI_API_KEY", "").strip()
        return cls(model, url, key, int(dimensions) if dimensions else None)

    @cached_property
    def _client(self) -> "OpenAI":
        from openai import OpenAI

        return OpenAI(base_url=self._url, api_key=self._key or "none", timeout=30, max_retries=1)

    def embed(self, texts: Sequence[str]) -> list[bytes]:
        """A unit vector for each text, as little-endian 32-bit floats. It blocks."""
        from openai import OpenAIError

        try:
            return self._in_batches([_clipped(text, _MAX_TEXT_BYTES) for text in texts])
        except (OpenAIError, ValueError, TypeError, AttributeError) as error:
            cause = str(error).replace(self._key, "***") if self._key else str(error)
            raise EmbeddingFailed(
                f'The embedding model "{self._model}" failed ({cause[:300]}). Check THREADLINE_EMBEDDING_BASE_URL '
                "and THREADLINE_EMBEDDING_API_KEY, or unset THREADLINE_EMBEDDING_MODEL to search by words."
            ) from None

    def _in_batches(self, texts: list[str]) -> list[bytes]:
        """What is refused is halved: a batch, and then a text by itself."""
        from openai import APIStatusError

        vectors, size = list[bytes](), self._batch
        while batch := texts[len(vectors) : len(vectors) + size]:
            try:
                vectors += self._request(batch)
            except (APIStatusError, _Miscounted) as error:
                status = error.status_code if isinstance(error, APIStatusError) else None
                too_much = status in _TOO_MUCH or (status == 500 and _TOO_LONG.search(str(error)))
                if len(batch) > 1 and (too_much or status in (500, None)):
                    size = (len(batch) + 1) // 2
                elif too_much and (length := len(batch[0].encode())) > _MIN_TEXT_BYTES:
                    vectors += self._in_batches([_clipped(batch[0], length // 2)])
                    size = self._batch  # the text was at fault, and not their number
                else:
                    raise
        self._batch = size
        return vectors

    def _request(self, texts: list[str]) -> list[bytes]:
        from openai import omit

        reply = self._client.embeddings.create(model=self._model, input=texts, dimensions=self._dimensions or omit)
        if len(reply.data) != len(texts):
            raise _Miscounted(f"it gave {len(reply.data)} vectors for {len(texts)} texts")
        return [_unit(item.embedding) for item in sorted(reply.data, key=lambda item: item.index or 0)]

    def close(self) -> None:
        if "_client" in self.__dict__:
            self.__dict__.pop("_client").close()


def _clipped(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _unit(vector: Sequence[float]) -> bytes:
    length = math.hypot(*vector)
    if not vector or not math.isfinite(length):
        raise ValueError("a vector is empty or holds what is not a number")
    return struct.pack(f"<{len(vector)}f", *(number / (length or 1) for number in vector))
