"""The promises of docs/concepts.md. Each is a function of a session and its ledger."""

from collections import Counter

from tests.engine import programs
from tests.engine.driver import readers

AFTER_EVERY_DECISION, AT_THE_END = [], []


def always(promise):
    AFTER_EVERY_DECISION.append(promise)
    return promise


def at_the_end(promise):
    """For those that read the whole journal."""
    AT_THE_END.append(promise)
    return promise


# Nothing finished runs again


@always
def a_finished_step_is_never_attempted_again(session, ledger):
    for attempt, work in ledger.starting:
        assert not work.finished, f"{attempt} has finished already"
        assert sum(other is work for _, other in ledger.running.values()) == 1, f"{attempt} is running twice"


@always
def a_step_with_effects_that_was_cut_off_waits_for_a_person(session, ledger):
    for attempt, work in ledger.starting:
        assert not work.cut_off, f"{attempt} may have taken effect, and nobody said to run it again"


@always
def a_late_result_is_recorded_with_the_arguments_that_it_ran_on(session, ledger):
    report = ledger.reports[-1]
    if not report.late or report.late.attempt.kind == "notify":
        return
    attempt = report.late.attempt
    recorded = [(entry.arguments, entry.value) for entry in report.entries if entry.type == "late"]
    assert recorded == [(attempt.arguments, report.late.value)], f"the result of {attempt} is recorded as {recorded}"
    unknown = [ask for ask in report.view.asks if ask.step == attempt.step and ask.cause == "unknown_outcome"]
    assert not unknown, f"{unknown} is still open, though {attempt} has returned"


# What was approved is what runs


@always
def a_gated_call_runs_only_after_its_approval(session, ledger):
    for attempt, work in ledger.starting:
        assert not work.gated or work.approved, f"{attempt} is not approved"


@always
def a_rejected_or_cancelled_call_never_runs(session, ledger):
    for attempt, work in ledger.starting:
        assert not work.refused, f"{attempt} was rejected or cancelled"


@always
def a_tool_gets_exactly_the_arguments_that_were_approved(session, ledger):
    ending, work = ledger.reports[-1].ending, ledger.ran
    if ending and ending.received and work.requested:
        if work.asked_by_rule:
            assert ending.received == work.approved, f"{ending.attempt} got {ending.received}, not {work.approved}"
        else:  # an unknown outcome of a call that needed no approval shows only the model's arguments
            given = work.approved or work.requested
            assert given.items() <= ending.received.items(), f"{ending.attempt} got {ending.received}, not {given}"


@always
def a_decision_counts_only_for_an_open_ask_and_before_its_deadline(session, ledger):
    for signal, ask, accepted in ledger.decisions:
        assert ask or not accepted, f"{signal} was accepted"
        if ask and ask.kind == "approval" and signal.name != "answer" and "arguments" not in signal.payload:
            assert accepted, f"{signal} was refused"
    assert not ledger.vanished, f"{ledger.vanished} closed for no reason"


# The conversation


@always
def each_message_enters_the_conversation_once_and_in_order(session, ledger):
    if ledger.program != programs.AGENT:
        return
    entered = [message["content"] for message in session.values["messages"] if message["role"] == "user"]
    assert entered == ledger.messages[: len(entered)], f"{entered} is not how {ledger.messages} begins"
    assert len(entered) + ledger.reports[-1].view.queued == len(ledger.messages), f"{ledger.messages} were sent"
    for attempt, _ in ledger.starting:
        if attempt.kind == "model" and attempt.agent == programs.AGENT:
            sent = [message.content for message in attempt.messages if message.role == "user"]
            assert sent == entered, f"the model got {sent}, not {entered}"


@always
def every_call_in_a_request_is_followed_by_its_one_result(session, ledger):
    for attempt, _ in ledger.starting:
        awaited = []
        for message in attempt.messages or []:
            if message.role == "tool":
                assert message.tool_call_id in awaited, f"{message} answers no open call"
                awaited.remove(message.tool_call_id)
                result = ledger.work[message.tool_call_id].result
                assert message.content.endswith(result or ""), f"{message} lacks the result {result!r}"
            else:
                assert not awaited, f"{awaited} have no result"
                awaited = [call.id for call in message.tool_calls]
        assert not awaited, f"{awaited} have no result"


# The status


@always
def the_status_is_true(session, ledger):
    view = ledger.reports[-1].view
    busy = [attempt for attempt, _ in ledger.running.values() if attempt.kind != "notify"]
    if view.status == "running":
        assert busy or session.wake or session.history_is_full, "it is running, and nothing will move it on"
        return
    assert not busy, f"it is {view.status} while {busy} run"
    assert (view.status == "failed") == bool(view.error), f"it is {view.status} with the error {view.error}"
    if view.status != "failed":
        assert (view.status == "waiting") == bool(ledger.asks), f"it is {view.status} with the asks {ledger.asks}"
    if view.status in ("idle", "done", "cancelled"):
        assert not view.queued and not view.next, f"it is {view.status} with work left"
    if view.status == "done":
        assert ledger.graph_step(programs.LAST_STEP).finished, "it is done, and its last step hasn't run"
    if view.status == "idle" and ledger.messages and not ledger.edited:
        assert session.values["messages"][-1]["role"] == "assistant", "it is idle, and hasn't answered"


# A deploy loses nothing


@at_the_end
def a_write_to_a_field_that_only_some_versions_have_is_never_lost(session, ledger):
    merged, finished = [], []
    for entry in (entry for checkpoint in session.journal for entry in checkpoint.entries):
        if entry.type == "finished" and isinstance(entry.value, dict):
            finished += entry.value.get("stamps", [])
        elif entry.type in ("routed", "cancelled"):
            merged, finished = merged + finished * (entry.type == "routed"), []
    held = session.values.get("stamps", []) + [stamp for write in session.state.kept_writes for stamp in write.value]
    assert sorted(held) == sorted(merged), f"{merged} were written, and the session holds {held}"


# Every past state can be read, explained and branched


@always
def the_stored_journal_folds_to_the_live_state(session, ledger):
    differing = [name for name, value in vars(session.state).items() if value != getattr(session.read_state, name)]
    assert not differing, f"a reader's state differs from the worker's in {differing}"


@at_the_end
def neither_later_work_nor_a_fork_changes_the_past(session, ledger):
    """A fork is folded from its source's own checkpoint objects, so anything that it changes in place shows."""
    journal = session.read_afresh()
    assert session.journal == journal, "a checkpoint was changed after it was read"
    assert readers.state(journal) == session.state, "the state is no longer the fold of its journal"
    assert [checkpoint.parent_hash for checkpoint in journal] == ["", *(earlier.hash for earlier in journal[:-1])]


@at_the_end
def every_reader_reads_the_journal(session, ledger):
    journal = session.journal
    statuses = {report.seq: report.view.status for report in ledger.reports}
    assert [item.status for item in readers.history(journal)] == list(statuses.values())

    prompts = {(item.step, item.attempt): item.messages for item in readers.prompts(journal)}
    for (sender, *attempt), messages in ledger.requests.items():
        if sender == session.id and tuple(attempt) in ledger.ended:
            assert prompts[tuple(attempt)] == messages, f"the prompt shown for {attempt} is not the one sent"

    said = [line.value for line in readers.transcript(journal) if line.kind == "user"]
    assert ledger.edited or said == ledger.messages, f"the transcript has {said}, not {ledger.messages}"

    with_content = readers.trace_with_content(journal)
    assert [span.span_id for span in with_content] == [span.span_id for span in session.spans]


# The trace is the state


@always
def a_session_is_one_trace_with_unique_span_ids(session, ledger):
    assert len({span.span_id for span in session.spans}) == len(session.spans), "a span id is used twice"
    assert len({span.trace_id for span in session.spans}) == 1, "there are several traces"
    assert sum(span.parent_id is None for span in session.spans) == 1, "there isn't exactly one root"


@always
def each_attempt_that_ended_has_one_span(session, ledger):
    attempts = [span.attributes for span in session.spans if span.role == "attempt"]
    traced = Counter((found["threadline.step"], found["threadline.attempt"]) for found in attempts)
    assert traced == Counter(list(ledger.ended)), f"{sorted(traced)} have spans, and {sorted(ledger.ended)} ended"


@always
def no_span_is_an_orphan_at_rest(session, ledger):
    if ledger.reports[-1].view.status != "running":
        known = {None, *(span.span_id for span in session.spans)}
        orphans = [span.name for span in session.spans if span.parent_id not in known]
        assert not orphans, f"{orphans} have no parent"


@at_the_end
def the_trace_of_a_shorter_journal_is_the_start_of_the_trace(session, ledger):
    first, last = session.spans[0].checkpoint, len(session.journal)
    for seq in {first, (first + last) // 2, last}:
        sent = [span for span in session.spans if span.checkpoint <= seq]
        assert readers.trace(session.journal[:seq]) == sent, f"the spans up to checkpoint {seq} differ from those sent"
