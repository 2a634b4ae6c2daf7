"""What tools and steps really did, written by themselves to a file that threadline knows nothing of."""

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from opentelemetry import trace

from threadline import Context

RELEASE = int(os.environ.get("CHAOS_RELEASE", "0"))  # of the application, in this worker


@dataclass(frozen=True)
class Execution:
    """Its times are monotonic, which all processes share and no fault skews."""

    story: str
    ref: str  # which piece of work it is, in the application's own terms
    key: str
    attempt: int
    span: str
    token: str  # unique to this execution, and part of its result
    worker: str
    release: int
    began: float
    returned: float | None = None
    effect: bool = False  # not idempotent
    once: bool = False  # a call through `ctx.once`
    amount: int | None = None
    guarded: bool = False  # this worker's code asks for approval, and the release before it didn't


def story_name(ctx: Context) -> str:
    """An id that is used again has a second story."""
    return ctx.context.get("story", ctx.session_id)


@contextmanager
def recorded(ctx: Context, ref: str, **facts: bool | int) -> Iterator[str]:
    """Note that the work began, give its token, and note it again if it comes to its end."""
    span = f"{trace.get_current_span().get_span_context().span_id:016x}"
    token, where = f"{ref}@{uuid.uuid4().hex[:8]}", (os.environ["CHAOS_WORKER"], RELEASE, time.monotonic())
    _write(execution := Execution(story_name(ctx), ref, ctx.idempotency_key, ctx.attempt, span, token, *where, **facts))
    yield token
    _write(replace(execution, returned=time.monotonic()))


def _write(execution: Execution) -> None:
    with (Path(os.environ["CHAOS_FOLDER"]) / "ledger.jsonl").open("ab", buffering=0) as file:
        file.write(json.dumps(asdict(execution)).encode() + b"\n")


def read(folder: Path) -> list[Execution]:
    path = folder / "ledger.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return list({execution.token: execution for execution in (Execution(**json.loads(x)) for x in lines)}.values())
