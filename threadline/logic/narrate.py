"""Entries in words, for `history` and the web page."""

from threadline.journal import entries as e
from threadline.journal.values import brief
from threadline.logic.state import State
from threadline.logic.words import PAST_TENSE


def narrate(state: State, entry: e.Entry) -> str | None:
    """One line about an entry, given the state before it. None for those that a change already shows."""
    by = f" by {entry.by}" if isinstance(entry, e.Signalled) and entry.by else ""
    match entry:
        case e.Opened():
            return f"opened for {entry.kind} {entry.program}"
        case e.Forked():
            return f"forked from {entry.source} at checkpoint {entry.source_checkpoint}{by}"
        case e.Defined() if state.version:
            return f"definition changed from {state.version} to {entry.version}"
        case e.Received() if state.active:
            return f"message queued: {brief(entry.message.content)}"
        case e.ThreadOpened():
            return f"agent {entry.agent} started"
        case e.Trimmed():
            return f"the model now sees messages from {entry.start}" + (", and a summary" if entry.summary else "")
        case e.LimitsRaised():
            return f"limits raised to {brief(entry.limits)}"
        case e.Edited() | e.Resumed():
            return f"{entry.type}{by}"
        case e.Migrated() if state.fields is not None:
            return "state fitted to its new shape"
        case e.Cancelled():
            return f"cancelled{by}" + (f": {brief(entry.reason)}" if entry.reason else "")
        case e.InvariantBroken():
            return f"invariant {entry.name} is broken: {entry.detail}"
        case e.InvariantMended():
            return f"invariant {entry.name} holds again"
        case e.Failed():
            return f"failed: {entry.error}"
        case e.Ignored():
            return f"{entry.name} signal ignored: {entry.reason}"
        case e.Faulted():
            return f"{state.steps[entry.step].name} attempt {entry.attempt}: {brief(entry.fault.message, 200)}"
        case e.Late():
            ran_on = "" if entry.arguments is None else f" for {brief(entry.arguments, 200)}"
            return f"{entry.name} attempt {entry.attempt} returned late{ran_on}: {brief(entry.value, 200)}"
        case e.RetrySet() if entry.fallback:
            return "switched to the fallback model"
        case e.MemoryUsed():
            return f"memory {entry.op} in {'/'.join(entry.namespace)}: {brief([m.key for m in entry.items])}"
        case e.Asked():
            return f"ask {entry.ask.id}: {brief(entry.ask.question, 200)}"
        case e.Decided():
            detail = f" with arguments {brief(entry.arguments)}" if entry.arguments is not None else ""
            reason = f": {brief(entry.reason)}" if entry.reason else ""
            return f"ask {entry.ask} {PAST_TENSE[entry.verdict]}{by}{detail}{reason}"
        case e.Rechecked():
            return f"expired reads ran again: {'changed' if entry.changed else 'unchanged'}"
    return None
