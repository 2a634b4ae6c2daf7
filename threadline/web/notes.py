"""Entries as lines of a story. A line is read in its own place, so it doesn't say where that is."""

from datetime import datetime
from typing import Any

from threadline.journal import entries as e, tags
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief
from threadline.logic.engine.closing import open_calls
from threadline.logic.narrate import hands_off, is_noise, not_undone
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.words import PAST_TENSE, duration, plural
from threadline.web.places import Tone
from threadline.web.text import moment

Note = tuple[str, Tone]

_NOTED = (e.Forked, e.Defined, e.Edited, e.Resumed, e.Cancelled, e.Trimmed, e.Rechecked)
_TROUBLES = (e.Late, e.Failed, e.Ignored, e.InvariantBroken)


def note(state: State, entry: e.Entry, at: datetime, told: str) -> Note | None:
    """Given the state before the entry, and its line in `history`."""
    if isinstance(entry, _NOTED + _TROUBLES) and told:
        text = told if isinstance(entry, e.Ended) else told[0].upper() + told[1:]  # that begins with a name
        return text, "bad" if isinstance(entry, _TROUBLES) else "plain"
    if isinstance(entry, e.HandedOff):  # which begins with a name, unless an edit did it
        return told if entry.step else told[0].upper() + told[1:], "plain"
    if isinstance(entry, e.Given | e.Stopped) or (isinstance(entry, e.Saved) and entry.imported):
        return (told[0].upper() + told[1:], "warn" if isinstance(entry, e.Stopped) else "plain") if told else None
    if isinstance(entry, e.Saved):  # a rewrite shows in the conversation itself
        return (told, "plain") if told and hands_off(state, entry) else None
    if isinstance(entry, e.Reset):
        return "Begins again, on what was edited", "plain"
    if isinstance(entry, e.Aborted):
        return f"Aborted{_by(entry)}{_because(entry.reason)}{not_undone(entry)}", "bad"
    if step := state.steps.get(getattr(entry, "step", "")):
        return _of_step(state, step, entry, told)
    return _of_wait(state, entry, at)


def _of_step(state: State, step: Step, entry: e.Entry, told: str) -> Note | None:
    name = step_name(step)
    match entry:
        case e.Faulted() if is_noise(state, entry):
            return None
        case e.Finished() | e.Settled() if not is_done(state, entry):
            return None
        case e.Finished() if step.traits.inline and told:  # a call that no message shows
            return told, "bad" if entry.error else "plain"
        case e.Faulted(fault=fault) if fault.type == "worker_lost":
            return f"The worker was lost during {name}", "killed"
        case e.Faulted() if entry.kept:  # the reply says so
            return None
        case e.Finished() if step.traits.checks:  # those of the session's own agent are shown on their messages
            return (told, "warn") if entry.value is not None and step.planned.thread != e.MAIN else None
        case e.Faulted():
            return f"{name} attempt {entry.attempt}: {brief(entry.fault.message, 200)}", "bad"
        case e.Called(outcome="returned"):
            return f"{name} called {entry.name} once, which returned {short(entry.value)}", "plain"
        case e.Called():
            what = "did nothing" if entry.outcome == "refused" else "may or may not have taken effect"
            return f"{name} called {entry.name} once, which {what}{_because(entry.error)}", "bad"
        case _ if state.kind == "agent" or step.traits.background:  # its conversation shows the rest
            return None
        case e.MapOpened():
            return f"Map {name} {'now has' if step.opened else 'began with'} {plural(entry.count, 'item')}", "plain"
        case e.FrameOpened() if not step.planned.map:
            return f"Subgraph {name} began", "plain"
        case e.Finished(reply=reply) if reply:
            calls = ", ".join(call.name for call in reply.message.tool_calls)
            return f"The model {f'called {calls}' if calls else 'replied'}{_because(reply.message.content)}", "plain"
        case e.Finished():
            has_result = not (step.traits.returns_update or step.traits.hosts or entry.question)
            return finished(name, entry) + (f": {short(entry.value)}" if has_result else ""), "plain"
        case e.Undone():
            return f"Undid {step.name}", "warn"
        case e.GaveUp():
            return f"{entry.error} It waits for a resume.", "bad"
        case e.Settled(cause="failed"):
            spec = None if state.frame(step.frame).aborted else state.step_spec(step)
            return f"{entry.value}{f' Going to {spec.on_error}, its on_error.' if spec else ''}", "bad"
        case e.Settled(cause="aborted"):
            return "Ended as aborted", "plain"
        case e.Settled(cause="agent" | "graph" | "map"):
            return "Finished" if step.planned.map else f"{step.kind.capitalize()} {name} finished", "good"
    return None


def _of_wait(state: State, entry: e.Entry, at: datetime) -> Note | None:
    match entry:
        case e.Asked(ask=ask) if not ask.for_people:
            return waiting(ask), "warn"
        case e.Asked(ask=ask) if state.kind == "graph" or _is_unseen(state, ask):
            return f"Asked ({ask.id}): {brief(ask.question, 400)}", "warn"
        case e.Voted():
            ask = state.asks[entry.ask]
            answer = f", with {short(entry.value)}" if entry.verdict == "answer" else ""
            return f"Approval {len(ask.approvals) + 1} of {ask.count}{_by(entry)}{answer}", "good"
        case e.Escalated():
            ask = state.asks[entry.ask]
            return f"Ask {ask.id} was escalated{' to ' if ask.escalate_to else ''}{', '.join(ask.escalate_to)}", "warn"
        case e.Decided():
            return _decision(state.waits.ask(entry.ask), entry, at)
        case e.Notified():
            return f'The event "{entry.event}" came early, and is kept: {short(entry.value)}', "plain"
        case e.EventRefused():
            return f"A kept event was set aside. {entry.reason}", "bad"
    return None


def _is_unseen(state: State, ask: OpenAsk) -> bool:
    """Whether it is about a hosted pause, or a hosted call that the conversation doesn't have, or not yet."""
    if not (ask.step and (step := state.steps[ask.step]).traits.inline):
        return False
    return all(call.id != step.planned.call_id for call in open_calls(state.threads[e.MAIN].messages))


def _decision(ask: OpenAsk, entry: e.Decided, now: datetime) -> Note:
    at = min(entry.sent_at, now) if entry.sent_at and entry.sent_at.tzinfo else now
    after = duration(seconds(ask.asked_at, at))
    if not ask.for_people:
        return _end_of_wait(ask, entry, after)
    text = (
        f"{PAST_TENSE[entry.verdict].capitalize()}{' by the deadline' if entry.expired else _by(entry)} after {after}"
    )
    if entry.arguments is not None:
        text += f", with the arguments changed to {brief(entry.arguments, 400)}"
    if entry.verdict == "answer":
        text += f", with {short(entry.value, 400)}"
    agrees = entry.verdict in ("approve", "answer")
    if agrees and ask.approvals and entry.value is not False and not entry.expired:
        if all(made.verified == entry.verified for made in ask.approvals):
            text += f", and before that by {', '.join(str(made.by) for made in ask.approvals)}"
        else:  # a note has one tag, "verified" or not, which must hold for every name in it
            text += f", as the last of {len(ask.approvals) + 1} approvers"
    return text + _because(entry.reason), "good" if agrees else "bad"


def _end_of_wait(ask: OpenAsk, entry: e.Decided, after: str) -> Note:
    event = f'"{ask.event}"'
    if entry.verdict == "withdraw":
        return f"Stopped {f'waiting for {event}' if ask.event else 'sleeping'} after {after}", "plain"
    if not ask.event:
        return f"Woke after {after}", "plain"
    if entry.expired:
        default = f", so the default is used: {short(entry.value)}" if entry.verdict == "answer" else ""
        return f"The event {event} didn't come in {after}{default}", "bad"
    came = f"came after {after}" if entry.event is None else "had come already"
    return f"The event {event} {came}: {short(entry.value)}", "good"


def waiting(ask: OpenAsk) -> str:
    if ask.kind == "sleep" and ask.deadline:
        return f"Sleeping until {moment(ask.deadline)}"
    return f'Waiting for the event "{ask.event}"'


def is_done(state: State, entry: e.Finished | e.Settled) -> bool:
    """False for a hosted step that has only stopped, for a pause or at a call's exception. Another takes it up."""
    return not state.steps[entry.step].traits.hosts or (isinstance(entry, e.Finished) and not state.hosting.has_paused)


def finished(name: str, entry: e.Finished) -> str:
    return f"{name} finished in {duration(seconds(entry.started_at, entry.ended_at))}"


def step_name(step: Step) -> str:
    return f"undo {step.name}" if step.traits.undoes else step.name


def short(value: Any, most: int = 200) -> str:
    """Of a value that may have tags."""
    return brief(tags.untagged(value), most)


def seconds(start: datetime, end: datetime) -> float:
    return max((end - start).total_seconds(), 0)


def _by(entry: e.Signalled) -> str:
    roles = ", ".join(getattr(entry, "roles", ()))
    return f" by {entry.by}{f' ({brief(roles)})' if roles else ''}" if entry.by else ""


def _because(reason: str | None) -> str:
    return f": {brief(reason, 400)}" if reason else ""
