"""Keeping a conversation inside the model's window. The journal keeps every message."""

from threadline.journal import entries as e
from threadline.logic.engine.draft import Draft
from threadline.logic.step import Step
from threadline.logic.thread import Thread, estimate

_HEADROOM = 0.85  # of a model's own window, since the reply needs room too
_SHORTEST_CLIP = 200


def fit(draft: Draft, step: Step) -> None:
    """Cut to half the window at once, so that the prefix stays the same for many calls and caches hit."""
    state, id = draft.state, step.planned.thread or e.MAIN
    thread = state.threads[id]
    summary = next((s for s in state.steps.values() if s.kind == "summary" and s.planned.thread == id), None)
    if summary:
        if summary.result:
            reply = summary.result.reply if isinstance(summary.result, e.Finished) else None
            text = reply.message.content if reply else thread.trim.summary if thread.trim else None
            draft.emit(e.Trimmed(thread=id, summary=text, **(summary.arguments or {})))
        return
    budget = draft.agent(thread.agent).window.tokens or int((thread.window or 0) * _HEADROOM)
    if budget and thread.tokens > budget:
        shrink(draft, step, budget // 2)


def shrink(draft: Draft, step: Step, target: int) -> bool:
    """Cut to about `target` tokens. Returns False if there is nothing left to cut."""
    id = step.planned.thread or e.MAIN
    thread = draft.state.threads[id]
    current = thread.trim or e.Trimmed(start=0)
    visible = sum(map(estimate, thread.visible()))
    target = target * visible // max(thread.tokens, visible)  # in the estimate's own units

    start = _cut(thread, current.start, target)
    pinned = thread.request if thread.request < start else None
    kept = thread.messages[start:] + ([] if pinned is None else [thread.messages[pinned]])
    clip = None
    if start == current.start or sum(map(estimate, kept)) > 2 * target:
        longest = max(len(message.content) for message in kept)
        clip = max(_SHORTEST_CLIP, 4 * target // len(kept))
        if start == current.start and clip >= min(longest, current.clip or longest):
            return False

    if start > current.start and draft.agent(thread.agent).window.summarise:
        cut = {"start": start, "pinned": pinned, "clip": clip}
        draft.plan("summary", "summary", thread=id, agent=thread.agent, arguments=cut)
    else:
        draft.emit(e.Trimmed(thread=id, start=start, pinned=pinned, clip=clip, summary=current.summary))
    return True


def _cut(thread: Thread, earliest: int, target: int) -> int:
    """The first message to keep: where a turn begins if one fits, and never between a call and its result."""
    fitting: list[int] = []
    total = 0
    for index in range(len(thread.messages) - 1, earliest - 1, -1):
        total += estimate(thread.messages[index])
        if total > target and fitting:
            break
        if thread.messages[index].role != "tool":
            fitting.append(index)
    return min((i for i in fitting if thread.messages[i].role == "user"), default=min(fitting, default=earliest))
