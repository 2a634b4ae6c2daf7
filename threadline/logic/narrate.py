"""Entries in words, for `history` and the web page."""

from threadline.journal import entries as e, tags
from threadline.journal.records import OpenAsk
from threadline.journal.values import brief
from threadline.logic.hosting import PAUSED
from threadline.logic.labels import written
from threadline.logic.state import State
from threadline.logic.step import Step
from threadline.logic.words import PAST_TENSE, approvers_needed, items_done, plural


def narrate(state: State, entry: e.Entry) -> str | None:
    """One line about an entry, given the state before it. None for those that a change already shows."""
    by = f" by {entry.by}" if isinstance(entry, e.Signalled) and entry.by else ""
    by += " (verified)" if isinstance(entry, e.Signalled) and entry.verified else ""
    line = _of_talk(state, entry, by) or _of_session(state, entry, by)
    line = line or _of_hosting(state, entry) or _of_step(state, entry) or _of_wait(state, entry, by)
    return f"{place}: {line}" if line and (place := place_of(state, entry)) else line


def place_of(state: State, entry: e.Entry) -> str:
    """The subgraph or item that an entry is about, given the state before it. Empty for the session's own."""
    match entry:
        case e.Asked():
            return entry.ask.place or ""
        case e.Decided() | e.Voted() | e.Escalated() | e.EventRefused():
            return state.waits.ask(entry.ask).place or ""
        case e.Aborted():
            holder = entry.scope
        case e.Framed():
            holder = entry.frame
        case e.Trimmed():
            holder = entry.thread
        case _:
            holder = getattr(entry, "step", "")
    return state.steps[holder].place if holder in state.steps else ""


def step_label(step: Step) -> str:
    """As in "load", "pay_all[17]", "pay_all[17]/wire" and "pay_all[17]/undo wire"."""
    if step.planned.map or step.traits.opens_map or step.traits.opens_frame:
        return step.place
    return placed(step.place, _name(step))


def placed(place: str | None, name: str) -> str:
    return f"{place}/{name}" if place else name


def _name(step: Step) -> str:
    return f"undo {step.name}" if step.traits.undoes else step.name


def caller_of(planned: e.Planned) -> str | None:
    """The call in which a step's agent works as a tool. None for the work of the session's own."""
    return planned.inline.inside if planned.inline else planned.thread or None


def hands_off(state: State, entry: e.Saved) -> bool:
    """Given the state before it. Until a framework names an agent, the program's name stands in for one."""
    has_agent = state.agent != state.program or state.program in state.hosting.requests
    return has_agent and entry.agent not in (None, state.agent)


def remark(ask: OpenAsk) -> str:
    """What an approval's question says besides the call, such as a hosted framework's hint."""
    call = f"Run {ask.tool} with {brief(ask.arguments, 200)}?"
    return ask.question.removeprefix(call).strip() if ask.question.startswith(call) else ""


def not_undone(entry: e.Aborted) -> str:
    names = brief(", ".join(entry.not_undone), 300)
    return names and f" (not undone, since it never finished: {names}. Check whether it took effect)"


def _because(reason: str | None) -> str:
    return f": {brief(reason)}" if reason else ""


def verdict(entry: e.Finished) -> str:
    """What a check made of its message."""
    return "blocked" if entry.blocked else "passed" if entry.value is None else "replaced"


def purpose(state: State, entry: e.Received) -> str:
    """What a queued message waits to do, as in " to steer". Empty if that is to get its turn."""
    if entry.answers in state.asks:
        return f" to answer ask {entry.answers}"
    return "" if entry.if_busy == "queue" else f" to {entry.if_busy}"


def _of_talk(state: State, entry: e.Entry, by: str) -> str | None:
    match entry:
        case e.Received() if entry.history:
            return f"a history of {plural(len(entry.history), 'message')} was imported{by}"
        case e.Received() if state.active or entry.if_busy != "queue":
            return f"message queued{purpose(state, entry)}: {brief(entry.message.content)}"
        case e.Joined():
            what = f"answers ask {entry.ask}" if entry.ask else "steers the turn"
            return f"message {what}{_because(state.urgent[entry.message].message.content)}"
        case e.Cancelled(interrupted=True):
            return f"interrupted by a message{f' from {entry.by}' if entry.by else ''}"
        case e.Faulted() if entry.kept:
            return "the reply was interrupted, and what had been streamed is kept"
        case e.HandedOff() if entry.step:
            return f"{state.threads[entry.thread].agent} handed the conversation to {entry.agent}"
        case e.HandedOff():
            return f"the conversation was moved from {state.agent} to {entry.agent}"
        case e.Planned() if entry.traits.checks:
            message = state.judged_by(Step(entry, entry.arguments)).message
            return f"{'message' if message.role == 'user' else 'reply'} held for {entry.name}: {brief(message.content)}"
        case e.Finished() if (step := state.steps[entry.step]).traits.checks:
            said = f'{step.name} {verdict(entry)} "{brief(state.judged_by(step).message.content)}"'
            if entry.value is None:
                return said
            return f'{said}{", saying" if entry.blocked else " with"} "{brief(entry.value)}"'
    return None


def _of_session(state: State, entry: e.Entry, by: str) -> str | None:
    match entry:
        case e.Opened():
            labelled = f", with the labels {written(entry.labels)}" if entry.labels else ""
            return f"opened for {entry.kind} {entry.program}{labelled}"
        case e.Forked():
            return f"forked from {entry.source} at checkpoint {entry.source_checkpoint}{by}"
        case e.Defined() if state.version:
            return f"definition changed from {state.version} to {entry.version}"
        case e.ThreadOpened():
            return f"agent {entry.agent} started"
        case e.Trimmed():
            return f"the model now sees messages from {entry.start}" + (", and a summary" if entry.summary else "")
        case e.LimitsRaised():
            return f"limits raised to {brief(entry.limits)}"
        case e.Edited() | e.Resumed():
            return f"{entry.type}{by}"
        case e.Migrated() if state.frame(entry.frame).fields is not None:
            return "state fitted to its new shape"
        case e.WriteKept():
            return f"{entry.writer} wrote {brief(entry.value)} to {entry.field}: kept until the model has that field"
        case e.KeptWritesMerged():
            return f"the writes that were kept for {', '.join(entry.fields)} no longer wait"
        case e.Cancelled():
            return f"cancelled{by}{_because(entry.reason)}"
        case e.Aborted():
            return f"aborted{by}{_because(entry.reason)}{not_undone(entry)}"
        case e.Reset():
            return f"{state.steps[entry.step].name} begins again, on what was edited"
        case e.InvariantBroken():
            return f"invariant {entry.name} is broken: {entry.detail}"
        case e.InvariantMended():
            return f"invariant {entry.name} holds again"
        case e.Failed():
            return f"failed: {entry.error}"
        case e.Ignored():
            return f"{entry.name} signal ignored: {entry.reason}"
    return None


def _of_hosting(state: State, entry: e.Entry) -> str | None:
    match entry:
        case e.Given() if entry.input:
            return f"given the input {brief(entry.input, 200)}"
        case e.Saved(imported=True):
            return f"its state was imported from {entry.framework}"
        case e.Saved() if entry.step and hands_off(state, entry):
            return f"{state.agent} handed the conversation to {entry.agent}"
        case e.Saved() if entry.step and (main := state.threads.get(e.MAIN)) and entry.keeps < len(main.messages):
            had, has = len(main.messages), entry.keeps + len(entry.messages)
            return f"the conversation was rewritten from message {entry.keeps + 1}: {had} before, {has} now"
        case e.Stopped(blocked=True):
            return "a guardrail blocked the message or its reply"
        case e.Finished() if (step := state.steps[entry.step]).traits.inline and step.traits.calls_tool:
            if not step.planned.guards and (state.kind == "graph" or caller_of(step.planned)):  # no message shows it
                how = "failed" if entry.error else "returned"
                return f"{step.name} {brief(step.arguments)} {how}: {brief(entry.value, 200)}"
    return None


def _of_step(state: State, entry: e.Entry) -> str | None:
    match entry:
        case e.FrameOpened():
            return f"graph {entry.graph} started"
        case e.MapOpened():
            return f"map {'now has' if entry.step in state.maps else 'started with'} {plural(entry.count, 'item')}"
        case e.Finished() if state.steps[entry.step].planned.map and not entry.question:
            return f"returned {brief(tags.untagged(entry.value), 200)}"
        case e.Settled():
            return _settled(state, state.steps[entry.step], entry)
        case e.Undone():
            return f"{state.steps[entry.step].name} is undone"
        case e.GaveUp() if state.steps[entry.step].items:  # any other fails the session, which says why
            return f"waits for resume: {brief(entry.error, 200)}"
        case e.Called():
            said = f"called {entry.name} once with {brief(entry.arguments)}"
            if entry.has_result:
                return f"{said}: {brief(tags.untagged(entry.value), 200)}"
            outcome = "which failed" if entry.outcome == "refused" else "and its outcome is unknown"
            return f"{said}, {outcome}{_because(entry.error)}"
        case e.Faulted() if not is_noise(state, entry):
            return f"{_name(state.steps[entry.step])} attempt {entry.attempt}: {brief(entry.fault.message, 200)}"
        case e.Late():
            ran_on = "" if entry.arguments is None else f" for {brief(entry.arguments, 200)}"
            return f"{entry.name} attempt {entry.attempt} returned late{ran_on}: {brief(entry.value, 200)}"
        case e.RetrySet() if entry.fallback:
            return "switched to the fallback model"
        case e.MemoryUsed():
            return f"memory {entry.op} in {'/'.join(entry.namespace)}: {brief([m.key for m in entry.items])}"
        case e.Rechecked():
            return f"expired reads ran again: {'changed' if entry.changed else 'unchanged'}"
    return None


def is_noise(state: State, entry: e.Faulted) -> bool:
    """Whether nothing went wrong, or a hosted step has only ended with a call whose own fault says why."""
    if not state.steps[entry.step].traits.hosts:
        return entry.fault.type == PAUSED
    faults = (call.fault for call in state.outer.values() if call.traits.inline)
    return any(fault and fault.message == entry.fault.message for fault in faults)


def _settled(state: State, step: Step, entry: e.Settled) -> str | None:
    match entry.cause:
        case _ if step.traits.hosts:
            return None
        case "graph":
            return f"graph {state.frames[step.id].graph} finished"
        case "map":
            fan = state.maps[step.id]
            counts = {"total": fan.count, "done": fan.count - fan.aborted, "aborted": fan.aborted}
            return f"map finished: {items_done(counts)}"
        case "aborted":
            return "item ended as aborted"
        case "failed" if not state.frame(step.frame).aborted and (spec := state.step_spec(step)) and spec.on_error:
            return f"{step.name} has no attempt left, and goes to {spec.on_error}"
        case "failed":
            return f"{step.name} has no attempt left"
        case "agent" | "answered" if step.planned.map:
            return f"returned {brief(tags.untagged(entry.value), 200)}"
    return None


def _of_wait(state: State, entry: e.Entry, by: str) -> str | None:
    if isinstance(entry, e.Decided | e.Voted) and entry.roles:
        by += f" as {', '.join(entry.roles)}"
    match entry:
        case e.Asked():
            return _opened(entry.ask)
        case e.Decided() if not (ask := state.waits.ask(entry.ask)).for_people:
            return _ended(ask, entry, by)
        case e.Decided():
            detail = f" with arguments {brief(entry.arguments)}" if entry.arguments is not None else ""
            return f"ask {entry.ask} {PAST_TENSE[entry.verdict]}{by}{detail}{_because(entry.reason)}"
        case e.Voted():
            ask = state.asks[entry.ask]
            so_far = f"{len(ask.approvals) + 1} of {ask.count}"
            return f"ask {ask.id} has approval {so_far}{by and ','}{by}{_because(entry.reason)}"
        case e.Escalated():
            roles = state.asks[entry.ask].escalate_to
            return f"ask {entry.ask} escalated" + (f" to {', '.join(roles)}" if roles else "")
        case e.Notified():
            return f"event {entry.event} sent{by}, and kept until something waits for it: {brief(entry.value)}"
        case e.EventRefused():
            return f"a kept event {state.mailbox.names[entry.number]} was set aside: {entry.reason}"
    return None


def _opened(ask: OpenAsk) -> str:
    until = f" until {ask.deadline:%Y-%m-%d %H:%M:%S %Z}".rstrip() if ask.deadline else ""
    if ask.kind == "sleep":
        return f"{ask.tool} sleeps{until}"
    if ask.kind == "event":
        return f"{ask.tool} waits for event {ask.event}{until}"
    needs = f" (needs {approvers_needed(ask.count, ask.roles)})" if ask.count > 1 or ask.roles else ""
    return f"ask {ask.id}{needs}: {brief(ask.question, 200)}"


def _ended(ask: OpenAsk, entry: e.Decided, by: str) -> str:
    if ask.kind == "sleep":
        return f"the sleep of {ask.tool} " + ("ended" if entry.expired else f"was cut short{by}")
    if entry.expired:
        return f"event {ask.event} didn't come before the deadline"
    if entry.verdict == "withdraw":
        return f"the wait for event {ask.event} was withdrawn{by}"
    how = "arrived" if entry.event is None else "had come early"
    return f"event {ask.event} {how}{by and ', sent'}{by}: {brief(entry.value)}"
