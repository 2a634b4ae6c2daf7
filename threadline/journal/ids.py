"""Ids that are derived from the journal, so that every worker arrives at the same ones."""

import hashlib
import uuid


def _digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def trace_id(session: str, run: str) -> str:
    """The first run is part of it, so that an id that is deleted and used again shares nothing."""
    return _digest("trace", session, run)[:32]


def span_id(trace: str, *path: object) -> str:
    return _digest("span", trace, *path)[:16]


def attempt_id(step: str, attempt: int) -> str:
    """How plans and streamed text name an attempt, as in "s4.2"."""
    return f"{step}.{attempt}"


def split_attempt_id(id: str) -> tuple[str, int]:
    step, attempt = id.split(".")
    return step, int(attempt)


def attempt_span_id(trace: str, step: str, attempt: int) -> str:
    return span_id(trace, "attempt", step, attempt)


def idempotency_key(trace: str, step: str, work: str | None = None) -> str:
    """Shaped as a UUID, which every payment API takes. `work` is that of the step's first attempt."""
    return str(uuid.UUID(_digest("key", trace, step, *filter(None, [work]))[:32], version=4))
