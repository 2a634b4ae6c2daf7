"""What a fork does at first, what it may do a second time, and what it may undo of the original's."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from threadline.journal.checkpoint import Checkpoint
from threadline.journal.entries import Attempted, Called
from threadline.journal.records import Status
from threadline.logic.state import State, fold
from threadline.logic.step import Step


def stands_still(kind: str, status: Status) -> bool:
    """Whether a fork from a checkpoint with this status runs nothing, whatever is set in it."""
    return status == "cancelled" or (kind == "graph" and status == "done")


def outlook(kind: str, status: Status) -> str:
    """What a fork from a checkpoint with this status does at first."""
    if kind == "graph" and stands_still(kind, status):
        ended = "had finished" if status == "done" else "had been cancelled"
        return f"The graph {ended} there, so the fork runs no step until you run it again."
    return {
        "cancelled": "The turn had been cancelled there, so the fork waits for a message or a resume.",
        "idle": "The agent had answered there, so the fork waits for a message, unless you leave it one to answer.",
        "waiting": "It runs on from there, and waits again for any approval, answer or event that was missing.",
        "failed": "It tries again what had failed there, and runs on.",
    }.get(status, "It runs on from there.")


def warning(session: str, checkpoints: Sequence[Checkpoint], at: int) -> str | None:
    """What to tell whoever forks a session at a checkpoint, if anything."""
    said = []
    if repeated := repeated_effects(checkpoints, at):
        said.append(
            f'Session "{session}" has already run {", ".join(repeated)} after checkpoint {at}. '
            "The fork may run that again, under a new idempotency key."
        )
    if undos := inherited_undos(checkpoints, at):
        said.append(
            f"The fork inherits the undo of {', '.join(undos)}. "
            f'If it is cancelled or aborts, it undoes what session "{session}" did.'
        )
    return " ".join(said) or None


def repeated_effects(checkpoints: Iterable[Checkpoint], at: int) -> list[str]:
    """The steps and `ctx.once` calls with effects that the original began, and hadn't finished at a checkpoint."""
    state = State()
    names: list[str] = []
    for checkpoint in checkpoints:
        for entry in checkpoint.entries:
            state.apply(entry, checkpoint.at, checkpoint.run)
            if checkpoint.seq <= at:
                continue
            if isinstance(entry, Attempted) and _has_effects(state, step := state.steps[entry.step]):
                names.append(_name(step))
            elif isinstance(entry, Called) and not entry.idempotent and entry.outcome != "refused":
                names.append(_placed(entry.name, state.steps[entry.step].place))
        if checkpoint.seq == at:
            for step in (step for step in state.unfinished.values() if step.attempts and not step.question):
                names += [_name(step)] if _has_effects(state, step) else []
                names += [_placed(call.name, step.place)] if (call := step.unsettled_call) else []
    return list(dict.fromkeys(names))


def inherited_undos(checkpoints: Iterable[Checkpoint], at: int) -> list[str]:
    """The steps that had finished at a checkpoint, and whose undos a fork from there would run."""
    undos = fold(takewhile(lambda checkpoint: checkpoint.seq <= at, checkpoints)).undos
    return list(dict.fromkeys(_placed(undo.name, undo.place) for undo in undos.values()))


def without_indexes(place: str, mark: str = "") -> str:
    """One name for a place in all of a map's items."""
    return re.sub(r"\[\d+\]", mark, place)


def _placed(name: str, place: str) -> str:
    return f"{without_indexes(place)}/{name}" if place else name


def _name(step: Step) -> str:
    if step.planned.map:
        return f"items of {without_indexes(step.place)}"
    return ("the undo of " if step.traits.undoes else "") + _placed(step.name, step.place)


def _has_effects(state: State, step: Step) -> bool:
    """An approval rule or an undo counts even on an idempotent step: that rests on its key, and a fork's are new."""
    tool = state.tool_spec(step.planned.agent, step.name) if step.traits.calls_tool else None
    undoable = step.traits.undoes or state.has_undo(step)
    is_approved = step.traits.runs_function and state.approvers_for(step) is not None
    return (tool is not None and tool.approval != "never") or undoable or not step.idempotent or is_approved
