"""What tools and steps really did, written by themselves to a file that threadline knows nothing of."""

import json
import os
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

from opentelemetry import trace

from threadline import Context


@dataclass(frozen=True)
class Execution:
    session: str
    ref: str  # which piece of work it is, in the application's own terms
    key: str
    attempt: int
    span: str
    token: str  # unique to this execution, and part of its result
    effect: bool  # not idempotent
    amount: int | None = None


def record(ctx: Context, ref: str, effect: bool = False, amount: int | None = None) -> str:
    span = f"{trace.get_current_span().get_span_context().span_id:016x}"
    token = f"{ref}@{uuid.uuid4().hex[:8]}"
    execution = Execution(ctx.session_id, ref, ctx.idempotency_key, ctx.attempt, span, token, effect, amount)
    with (Path(os.environ["CHAOS_FOLDER"]) / "ledger.jsonl").open("ab", buffering=0) as file:
        file.write(json.dumps(asdict(execution)).encode() + b"\n")
    return token


def read(folder: Path) -> list[Execution]:
    path = folder / "ledger.jsonl"
    return [Execution(**json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []
