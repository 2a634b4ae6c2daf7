"""One request to a backend, and what its reply means for the spans in it.

The SDK's exporters can't be used for this. They report success for a redirect, and don't tell a refusal from
an outage.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

Verdict = Literal[
    "accepted",
    "refused",  # for what the request holds: its size, or one of its spans
    "failed",  # the backend broke on it, and may or may not do so on any other
    "unavailable",  # no request would do better now: an outage, a rate limit, a wrong key or address
]


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    detail: str = ""  # for the log. On an acceptance, what the backend left out.
    retry_after: float = 0.0  # seconds


class Transport(Protocol):
    def send(self, body: bytes) -> Answer: ...

    def close(self) -> None: ...


def accepted(rejected: int, message: str) -> Answer:
    return Answer("accepted", f"{rejected} spans ({message[:300]!r})" if rejected else "")
