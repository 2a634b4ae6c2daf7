"""A new type of entry can't be forgotten: every reader must handle it, or be listed here as passing over it."""

import ast
from typing import get_args

import pytest

from tests.support import ROOT
from threadline.journal.entries import Entry
from threadline.logic.state import State

SOURCE = ROOT / "threadline"
TYPES = {entry.__name__: entry.model_fields["type"].default for entry in get_args(get_args(Entry)[0])}

# Each reader that follows a whole journal: its modules, and the types that it has no use for.
READERS = {
    "history": (
        "logic/narrate.py logic/views.py",
        "BreakpointsSet TurnStarted TurnEnded Corrected Instructed AnswerWritten Routed Attempted",
    ),
    "trace": (
        "logic/spans/tracer.py logic/spans/builder.py logic/spans/outline.py logic/spans/dialogue.py",
        "BreakpointsSet Undone Instructed AnswerWritten KeptWritesMerged InvariantBroken InvariantMended Routed Given",
    ),
    "content on spans": (
        "logic/spans/content.py",
        "Opened Defined BreakpointsSet Failed Resumed Undone MapOpened Reset Instructed LimitsRaised Edited Migrated "
        "AnswerWritten WriteKept KeptWritesMerged InvariantBroken InvariantMended Routed Planned RetrySet "
        "GaveUp Escalated Rechecked Given Saved Stopped",
    ),
    "stream": (
        "logic/streaming.py",
        "Opened Defined BreakpointsSet Failed Resumed Aborted Undone Ignored Received Given "
        "ThreadOpened FrameOpened MapOpened Reset Instructed Trimmed LimitsRaised Edited Migrated AnswerWritten "
        "Changed WriteKept KeptWritesMerged InvariantBroken InvariantMended Routed Planned Late RetrySet GaveUp "
        "Joined Prompted Called MemoryUsed Decided Voted Escalated Notified EventRefused Rechecked",
    ),
    "web page": (
        "web/story.py web/notes.py web/places.py web/talk.py",
        "Opened BreakpointsSet TurnStarted ThreadOpened Corrected Instructed LimitsRaised Migrated "
        "AnswerWritten WriteKept KeptWritesMerged InvariantMended Routed Attempted RetrySet Prompted MemoryUsed",
    ),
    "fork warning": (
        "logic/forks.py",
        "Opened Forked Defined BreakpointsSet Failed Resumed Cancelled Aborted Undone Ignored Received TurnStarted "
        "TurnEnded ThreadOpened FrameOpened MapOpened Reset Corrected Instructed Trimmed LimitsRaised Edited Migrated "
        "AnswerWritten Changed WriteKept KeptWritesMerged InvariantBroken InvariantMended Routed Planned Finished "
        "Faulted Late RetrySet GaveUp Settled Prompted MemoryUsed Asked Decided Voted Escalated Notified EventRefused "
        "Rechecked Joined HandedOff Given Saved Stopped",
    ),
    "compare": (
        "diagnosis/transcript.py",
        "Defined BreakpointsSet Resumed Ignored ThreadOpened FrameOpened Corrected Instructed Trimmed LimitsRaised "
        "AnswerWritten KeptWritesMerged InvariantBroken InvariantMended Routed Late RetrySet Prompted "
        "MemoryUsed Rechecked",
    ),
    "replay": (
        "diagnosis/replay/recording.py",
        "Opened Defined BreakpointsSet Undone Ignored TurnEnded ThreadOpened FrameOpened MapOpened Corrected "
        "Instructed Trimmed LimitsRaised Migrated AnswerWritten WriteKept KeptWritesMerged InvariantBroken "
        "InvariantMended Routed Attempted Late RetrySet GaveUp Prompted Called Escalated Notified EventRefused "
        "Rechecked Given Saved Stopped",  # it refuses hosted sessions
    ),
    "patterns": (
        "diagnosis/journal.py diagnosis/damage.py diagnosis/patterns/definitions.py diagnosis/patterns/legs.py "
        "diagnosis/patterns/memory.py diagnosis/patterns/reads.py diagnosis/patterns/repeats.py "
        "diagnosis/patterns/waits.py",
        "BreakpointsSet Ignored Received ThreadOpened FrameOpened MapOpened Reset Corrected Instructed Trimmed "
        "LimitsRaised Edited Migrated WriteKept KeptWritesMerged InvariantMended Routed Late RetrySet Voted Escalated "
        "Notified EventRefused Given Stopped",
    ),
}

# These look for one thing, such as a fork's first entry or a step's result, and pass over all else.
LOOK_UPS = """
diagnosis/replay/agenda.py diagnosis/replay/rerun.py diagnosis/replay/running.py
edges/steps/intake.py edges/steps/once.py edges/steps/recorder.py edges/steps/runner.py edges/steps/services.py
edges/store/memories.py edges/store/mending.py edges/store/scratch.py edges/temporal/step_activity.py
logic/engine/cancel.py logic/engine/decide.py logic/engine/draft.py logic/engine/edits.py logic/engine/inner.py
logic/engine/invariants.py logic/engine/routing.py logic/engine/signals.py logic/engine/untaken.py
logic/engine/window.py logic/process.py logic/prompts.py logic/step.py web/ag_ui/transcript.py web/readings.py
testing/serverless/workflow.py edges/metrics/worker.py edges/store/sent.py logic/alerts.py web/actions.py
web/ask_history.py logic/engine/hosted.py logic/engine/approvals.py logic/hosting.py edges/steps/hosting/run.py
edges/steps/hosting/calls.py logic/engine/closing.py journal/changes.py
"""


def names_in(node):
    return {getattr(part, "attr", getattr(part, "id", None)) for part in ast.walk(node)} & TYPES.keys()


def tells_entries_apart(path):
    tests = [
        node.cls if isinstance(node, ast.MatchClass) else node.args[1]
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.MatchClass) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance")
    ]
    return any(map(names_in, tests))


def test_the_fold_handles_every_type_of_entry():
    assert [type for type in TYPES.values() if not hasattr(State, f"_{type}")] == []


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_handles_or_deliberately_skips_every_type_of_entry(reader):
    modules, skipped = (set(names.split()) for names in READERS[reader])
    handled = set().union(*(names_in(ast.parse((SOURCE / module).read_text())) for module in modules))
    assert TYPES.keys() - handled == skipped


def test_every_reader_is_listed():
    found = {path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py") if tells_entries_apart(path)}
    listed = {module for modules, _ in READERS.values() for module in modules.split()}
    assert found == listed | {*LOOK_UPS.split(), "logic/state.py"}
