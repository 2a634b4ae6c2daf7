"""Before a late approval is acted on, the reads that it rests on are run again."""

from datetime import timedelta

from threadline.journal import entries as e
from threadline.journal.records import Difference
from threadline.journal.values import fingerprint
from threadline.logic.engine.draft import Draft
from threadline.logic.state import State
from threadline.logic.step import Read, Step


def guards(state: State, step: Step) -> list[Step]:
    return [other for other in state.children(step.planned.parent) if other.planned.guards == step.id]


def recheck(draft: Draft, step: Step) -> None:
    if step.planned.call_id is None:
        return
    reads = guards(draft.state, step)
    if not reads:
        for read in draft.state.reads.values():
            if _expired(draft, step, read):
                draft.plan(
                    "tool",
                    read.tool,
                    thread=step.planned.thread,
                    agent=read.agent,
                    arguments=read.arguments,
                    guards=step.id,
                    inline=e.InlineCall(key=f"{step.id}.{draft.state.step_count}") if step.traits.inline else None,
                )
    elif all(read.result for read in reads):
        _compare(draft, step, reads)


def _expired(draft: Draft, step: Step, read: Read) -> bool:
    spec = draft.state.tool_spec(read.agent, read.tool)
    if spec is None or spec.fresh_for is None:
        return False
    return draft.now - max(read.at, step.rechecked_at or read.at) > timedelta(seconds=spec.fresh_for)


def _compare(draft: Draft, step: Step, reads: list[Step]) -> None:
    """Ask again if a read differs from what this step's approver last saw."""
    shown = {fingerprint(known.tool, known.arguments): known for known in step.differences}
    changed = []
    for again in reads:
        assert again.result is not None
        key = fingerprint(again.name, again.arguments)
        if key not in shown and key not in draft.state.reads:
            continue
        before = shown[key].after if key in shown else draft.state.reads[key].value
        if fingerprint(before) != fingerprint(again.result.value):
            changed.append(again.name)
            shown[key] = Difference(
                tool=again.name, arguments=again.arguments or {}, before=before, after=again.result.value
            )
    tool = draft.tool(step)
    draft.emit(e.Rechecked(step=step.id, changed=bool(changed)))
    if changed:
        draft.ask(  # a deadline may not approve this one: a person must see the change
            kind="approval",
            cause="stale_read",
            step=step.id,
            tool=step.name,
            arguments=step.arguments,
            differences=list(shown.values()),
            question=f"What {', '.join(dict.fromkeys(changed))} returns has changed. Still run {step.name}?",
            within=tool.deadline,
            approvers=tool.approvers,
        )
