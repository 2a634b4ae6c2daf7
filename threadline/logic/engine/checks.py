"""Having a message judged before it goes any further."""

from threadline.journal import entries as e
from threadline.logic.conversation import Queued
from threadline.logic.engine.draft import Draft
from threadline.logic.thread import Held


def plan(draft: Draft, thread: str, held: Held) -> None:
    name = "check_input" if held.message.role == "user" else "check_output"
    which = {"message": held.number} if isinstance(held, Queued) else None
    draft.plan("check", name, thread=thread, agent=draft.state.threads[thread].agent, arguments=which)


def clears(draft: Draft, queued: Queued) -> bool:
    """Whether a message may join the turn now. If it has to be judged first, that is set going."""
    state = draft.state
    if state.check_step(e.MAIN):
        return False
    if needed := any(state.needs_check(state.threads[id], queued) for id in (e.MAIN, state.thread_for(queued))):
        plan(draft, e.MAIN, queued)
    return not needed
