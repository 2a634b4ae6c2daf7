"""Replies that ADK has found not to fit an `output_schema`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from threadline.errors import explain


@dataclass(frozen=True)
class Misfit:
    error: ValueError
    step: str  # of the model
    schema: Any

    @property
    def text(self) -> str:
        name = self.schema.__name__ if isinstance(self.schema, type) else self.schema
        return f"The model's reply doesn't fit the output_schema {name} ({explain(self.error)})."


def behind(error: BaseException | None, misfits: Sequence[Misfit]) -> Misfit | None:
    """The one that has caused the error."""
    if error is None:
        return None
    own = (misfit for misfit in misfits if misfit.error is error)
    inner = (behind(cause, misfits) for cause in (error.__cause__, *getattr(error, "exceptions", ())))
    return next(own, None) or next(filter(None, inner), None)
