"""Having a message judged before it goes any further."""

from threadline.logic.conversation import Queued
from threadline.logic.engine.draft import Draft
from threadline.logic.thread import Held


def plan(draft: Draft, thread: str, held: Held) -> None:
    name = "check_input" if held.message.role == "user" else "check_output"
    which = {"message": held.number} if isinstance(held, Queued) else None
    draft.plan("check", name, thread=thread, agent=draft.state.threads[thread].agent, arguments=which)


def clears(draft: Draft, thread: str, queued: Queued) -> bool:
    """Whether a message may join the turn now. If it has to be judged first, that is set going."""
    state = draft.state
    if state.check_step(thread):
        return False
    if needed := state.needs_check(state.threads[thread], queued):
        plan(draft, thread, queued)
    return not needed
