"""Labels, callers and verified senders on spans."""

from tests.conversations.walks import walk
from tests.processes import stories
from tests.processes.rig import Run
from tests.tracing.journals import Journal, jokes, named
from threadline import Ask
from threadline.logic.spans import timeline, trace
from threadline.logic.spans.dialogue import Dialogue
from threadline.logic.state import State


def caller(number):
    return {"traceparent": f"00-{number:032x}-{number:016x}-01"}


def linked(spans):
    links = ((span, [link for link in span.links if link.attributes["threadline.link"] == "caller"]) for span in spans)
    return [
        (span.name, span.attributes.get("threadline.turn"), [int(link.span_id, 16) for link in found])
        for span, found in links
        if found
    ]


def test_labels_are_on_every_span_and_on_a_forks():
    journal = Journal().signal("message", text="Hi", labels={"tenant": "acme"}).say("", "refund")
    journal.signal("reject", ask="a1").say("No.").chat()
    for spans in (journal.spans(), journal.spans(per_turn=True), journal.fork("fork").chat().spans()):
        assert {span.attributes["threadline.label.tenant"] for span in spans} == {"acme"}


def test_a_caller_is_linked_from_the_turn_that_it_began_joined_or_woke():
    journal = Journal().signal("message", text="One", **caller(1)).signal("message", text="Two", **caller(2))
    journal.signal("message", text="Quickly", if_busy="steer", **caller(3)).say("", "refund")
    journal.signal("approve", ask="a1", **caller(4)).finish(value="ok").say("Done.")
    journal.fail("model", "BadRequest", remedy="none").signal("resume", **caller(5))
    journal.signal("message", text="Dropped", **caller(6))
    journal.signal("message", text="Stop", if_busy="interrupt", **caller(7)).say("Stopped.")
    journal.signal("message", text="From no span", **caller(0)).say("Hello.")
    leg = "invoke_agent support"
    for per_turn in (False, True):
        assert linked(journal.spans(per_turn=per_turn)) == [
            (leg, 1, [1]),
            ("wait approval refund", 1, [4]),
            ("message joined", 1, [3]),
            (leg, 1, [4, 3]),
            (leg, 2, [2]),
            ("resumed", 2, [5]),
            (leg, 2, [5]),
            (leg, 3, [7]),
        ]
    graph = Journal(program=jokes).signal("start", **caller(8)).finish(value={})
    assert linked(graph.spans()) == [("invoke_workflow jokes", 1, [8])]


def test_an_events_caller_is_linked_from_what_it_wakes_even_if_it_came_early():
    run = stories.waiting()
    run.notify("settled:SECRET-slow", **caller(1))
    run.notify("settled:SECRET-a", **caller(2))
    run.later(hours=2)
    leg, wait = "invoke_workflow payables", "wait event wire"
    assert [(name, links) for name, _, links in linked(trace(run.journal))] == [
        ("event kept", [1]),
        (wait, [2]),
        (leg, [2]),
        (wait, [1]),
        (leg, [1]),
    ]


def test_the_trace_knows_which_messages_are_queued_whatever_happens():
    for seed in range(25):
        state, dialogue = State(), Dialogue()
        for checkpoint in walk(seed).journal:
            state.add(checkpoint)
            for entry in checkpoint.entries:
                dialogue.follow(entry)
            assert list(dialogue.queue) == [queued.number for queued in state.inbox], seed


def test_a_leg_counts_the_links_that_it_has_no_room_for():
    def ask(item):
        return Ask("Go?")

    run = Run(stories.mapping(ask, concurrency=130)).start({"rows": [0] * 130})
    for number, id in enumerate(list(run.state.asks), 1):
        run.session.send("answer", ask=id, value="yes", **caller(number))
    run.session.advance()
    spans = trace(run.finish().journal)
    leg = [span for span in spans if span.role == "leg"][-1]
    assert (len(leg.links), leg.attributes["threadline.links.left_out"]) == (128, 2)
    assert sum(len(span.links) for span in spans if span.role == "wait") == 130


def test_a_span_says_who_had_signed_in():
    run = stories.waiting()
    run.decide("approve", "dana", roles=["finance"], verified=True)
    run.decide("approve", "eve", roles=["finance"])
    spans = trace(run.journal)
    [vote], [wait] = named(spans, "vote"), [span for span in spans if span.role == "wait"]
    assert vote.attributes["threadline.verified"] is True and "threadline.verified" not in wait.attributes
    assert timeline.outcome(vote).endswith("by dana (verified)")
    assert timeline.outcome(wait).endswith("by dana (verified), eve (unverified)")
