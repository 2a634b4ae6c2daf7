"""A large value that the store has lost reads as a sentence that says so. Nothing may be done with that sentence."""

from collections.abc import Iterator
from shlex import quote
from typing import Any

from threadline.journal.values import dumps, plain
from threadline.logic.engine.draft import Stop
from threadline.logic.state import State


def check(state: State) -> None:
    """Raises Stop if the session's next steps could be given one."""
    if not state.lost or not (state.active or state.queue):
        return
    for place, value in _in_use(state):
        text = dumps(plain(value))
        if sentence := next((sentence for sentence in sorted(state.lost) if sentence in text), None):
            raise Stop(
                f"Nothing runs on a lost value, and {place} holds one: {sentence} Restore the store from a backup "
                f"that has it, replace it with `threadline edit {quote(state.session)}`, or cancel the turn."
            )


def _in_use(state: State) -> Iterator[tuple[str, Any]]:
    for step in state.steps.values():
        yield f'the step "{step.name}"', (step.arguments, step.result)
    if state.is_hosted:
        yield "its framework's state", (state.hosting.saved, [step.result for step in state.hosting.finished.values()])
    for frame in (state, *state.frames.values(), *(undo.frame for undo in state.undos.values())):
        for name, value in frame.values.items():
            yield f'the field "{name}"', value
        yield "an answer", [value for _, value in frame.answered()]
    for id, fan in state.maps.items():
        results = [result.frame.values if result.frame else result.value for result in fan.results.values()]
        yield f'the map "{state.steps[id].name}"', (fan.items, results)
    for thread in state.threads.values():
        yield "the conversation", thread.visible()
    yield "a queued message", list(state.queue)
    if any(step.approved for step in state.unfinished.values()):
        yield "a read that is due to run again", [read.arguments for read in state.reads.values()]
