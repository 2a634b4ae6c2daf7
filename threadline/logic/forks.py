"""What a fork may do a second time."""

from collections.abc import Iterable

from threadline.journal.checkpoint import Checkpoint
from threadline.journal.entries import Attempted
from threadline.logic.state import State


class ForkWarning(UserWarning):
    """A fork may run again a step that is not idempotent."""


def repeated_effects(checkpoints: Iterable[Checkpoint], at: int) -> list[str]:
    """The steps that aren't idempotent, and that the original began and hadn't finished at a checkpoint."""
    state = State()
    names: list[str] = []
    for checkpoint in checkpoints:
        for entry in checkpoint.entries:
            if checkpoint.seq > at and isinstance(entry, Attempted) and not entry.idempotent:
                names.append(state.steps[entry.step].name)
            state.apply(entry, checkpoint.at, checkpoint.run)
        if checkpoint.seq == at:
            names += [step.name for step in state.steps.values() if not step.idempotent and not step.result]
    return list(dict.fromkeys(names))
