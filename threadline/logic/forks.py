"""What a fork may do a second time."""

from collections.abc import Iterable

from threadline.journal.checkpoint import Checkpoint
from threadline.journal.entries import Attempted
from threadline.logic.state import State
from threadline.logic.step import Step


def repeated_effects(checkpoints: Iterable[Checkpoint], at: int) -> list[str]:
    """The steps with effects that the original began, and hadn't finished at a checkpoint."""
    state = State()
    names: list[str] = []
    for checkpoint in checkpoints:
        for entry in checkpoint.entries:
            state.apply(entry, checkpoint.at, checkpoint.run)
            if checkpoint.seq > at and isinstance(entry, Attempted) and _has_effects(state, state.steps[entry.step]):
                names.append(state.steps[entry.step].name)
        if checkpoint.seq == at:
            names += [s.name for s in state.steps.values() if s.attempts and not s.result and _has_effects(state, s)]
    return list(dict.fromkeys(names))


def _has_effects(state: State, step: Step) -> bool:
    """A tool with an approval rule counts even if it is idempotent: that rests on its key, and a fork's are new."""
    tool = state.tool_spec(step.planned.agent, step.name) if step.traits.calls_tool else None
    return (tool is not None and tool.approval != "never") or not step.idempotent
