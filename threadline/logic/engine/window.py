"""Keeping a conversation inside the model's window. The journal keeps every message."""

from threadline.journal import entries as e
from threadline.logic.engine.draft import Draft
from threadline.logic.programs import files
from threadline.logic.step import Step
from threadline.logic.thinking import split_thought
from threadline.logic.thread import Thread, estimate, fair_share, full_length, is_empty_reply, summary_length

_HEADROOM = 0.85  # of a model's own window, since the reply needs room too


def fit(draft: Draft, step: Step) -> None:
    """Cut to half the window at once, so that the prefix stays the same for many calls and caches hit."""
    state, id = draft.state, step.planned.thread or e.MAIN
    thread = state.threads[id]
    if summary := state.summary_step(id):
        if summary.result:
            cut = dict(summary.arguments or {})
            reply = summary.result.reply if isinstance(summary.result, e.Finished) else None
            text = split_thought(reply.message.content)[1].strip() if reply and reply.finish == "stop" else None
            if text == "" and not cut.get("again"):
                draft.emit(thread.trim.model_copy(update={"thread": id}))  # cuts nothing, and ends that step
                draft.plan("summary", "summary", thread=id, agent=thread.agent, arguments=cut | {"again": True})
                return
            text = (text or "")[: summary_length(cut["tokens"])].strip()
            kept = {name: cut[name] for name in ("start", "pinned", "clip")}
            draft.emit(e.Trimmed(thread=id, summary=text or thread.trim.summary, **kept))
        return
    budget = draft.agent(thread.agent).window.tokens or int((thread.window or 0) * _HEADROOM)
    if budget and thread.tokens > budget:
        _trim(draft, id, budget // 2)


def shrink(draft: Draft, step: Step, target: int) -> bool:
    """After a provider's error, cut to about `target` tokens. Returns False if there is nothing left to cut.

    Length was then not the cause, so the cuts are undone for the fallback model, or for `resume`.
    """
    id = step.planned.thread or e.MAIN
    if _leave_out_document(draft, id) or _trim(draft, id, target):
        return True
    thread = draft.state.threads[id]
    if thread.trim != thread.accepted:
        draft.emit(thread.accepted.model_copy(update={"thread": id}))
    return False


def _leave_out_document(draft: Draft, id: str) -> bool:
    """A document's tokens can't be estimated. One that outweighs all else is the likely cause, so no message goes."""
    thread = draft.state.threads[id]
    if thread.window and thread.tokens > thread.window // 2:
        return False
    documents = (file for message in thread.visible() for file in message.files if not files.is_image(file))
    clip = max(map(files.size, documents), default=0) - 1
    if clip <= 4 * thread.tokens:
        return False
    draft.emit(thread.trim.model_copy(update={"thread": id, "clip": clip}))
    return True


def _trim(draft: Draft, id: str, target: int) -> bool:
    thread = draft.state.threads[id]
    current = thread.trim
    visible = sum(map(estimate, thread.visible()))
    target = target * visible // max(thread.tokens, visible)  # in the estimate's own units

    start = _cut(thread, current.start, target)
    pinned = thread.request if thread.request < start else None
    indexes = [*([] if pinned is None else [pinned]), *range(start, len(thread.messages))]
    kept = [thread.messages[index] for index in indexes]
    clip = None
    if start == current.start or sum(map(estimate, kept)) > 2 * target:
        clip = fair_share([full_length(message) for message in kept], 4 * target)
        if start == current.start and clip >= max(map(thread.shown_length, indexes)):
            return False

    if start > current.start and draft.agent(thread.agent).window.summarise:
        cut = {"start": start, "pinned": pinned, "clip": clip, "tokens": target}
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
        if thread.messages[index].role != "tool" and not is_empty_reply(thread.messages[index]):
            fitting.append(index)
    turns = (index for index in fitting if thread.messages[index].role == "user")
    return min(turns, default=min(fitting, default=earliest))
