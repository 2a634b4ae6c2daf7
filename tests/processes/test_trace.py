"""Maps, subgraphs, waits, undos and approvers in the trace."""

from collections import Counter

import pytest

from tests.processes import stories
from tests.processes.rig import Run
from threadline import Agent, Approval, Graph, Wait, tool
from threadline.logic.spans import TraceOptions, timeline, to_otlp_json, trace


def traced(run, **options):
    """Its spans, once they are seen to be a whole tree."""
    spans = trace(run.journal, TraceOptions(**options))
    known = {span.span_id: span for span in spans}
    assert len(known) == len(spans)
    assert [span.name for span in spans if span.parent_id and span.parent_id not in known] == []
    for span in spans:
        parent = known.get(span.parent_id)
        if parent and parent.role in timeline.LEG_ROLES:
            assert parent.start <= span.start <= span.end <= parent.end
    return spans


def path(spans, span):
    parent = next((other for other in spans if other.span_id == span.parent_id), None)
    return [*path(spans, parent), timeline.title(span)] if parent else []


def of(spans, role):
    return [span for span in spans if span.role == role]


def test_a_step_is_under_its_subgraph_its_item_and_its_map():
    spans = traced(stories.waiting())
    screen = next(s for s in spans if s.name == "step screen" and s.attributes["threadline.item"] == 2)
    assert path(spans, screen) == [
        "invoke_workflow payables",
        "map pay_all",
        "item pay_all[2]",
        "invoke_workflow kyc",
        "step screen",
    ]
    (map,) = of(spans, "map")
    assert screen.attributes["threadline.place"] == "pay_all[2]/kyc"
    assert screen.attributes["threadline.map"] == map.attributes["threadline.step"]
    assert timeline.progress(map) == "0 of 4 done, 3 waiting, 1 aborted"
    outcomes = {span.attributes["threadline.item"]: span.outcome for span in of(spans, "item")}
    assert outcomes == {0: "waiting", 1: "waiting", 2: "waiting", 3: "aborted"}
    (call,) = of(spans, "call")
    assert path(spans, call)[-3:] == ["item pay_all[0]", "step wire", "once charge"]
    (undo,) = (span for span in spans if "threadline.undoes" in span.attributes)
    assert path(spans, undo)[-2:] == ["item pay_all[3]", "undo hold in pay_all[3]"]


def test_events_and_sleeps_are_not_asks_and_an_ask_names_its_approvers():
    spans = traced(stories.finished())
    assert [(timeline.title(s), timeline.outcome(s)) for s in spans if s.role in timeline.WAIT_ROLES] == [
        ("sleep review in pay_all[2]", ""),
        ("wait event wire in pay_all[2]", "sent by bank"),
        ("wait question review in pay_all[1]", "answered by dana, eve"),
        ("wait event wire in pay_all[0]", "sent by bank"),
        ("wait event wire in pay_all[1]", "sent by bank"),
    ]
    others = of(spans, "event") + of(spans, "sleep")
    assert not [key for span in others for key in span.attributes if ".ask." in key or ".decision." in key]
    assert of(spans, "wait")[0].attributes["threadline.ask.escalated"] is True
    assert [span.name for span in of(spans, "mark")] == ["aborted", "event kept", "vote", "ask escalated"]
    assert (timeline.progress(of(spans, "map")[-1]), of(spans, "map")[-1].outcome) == ("3 of 4 done, 1 aborted", "ok")


@pytest.mark.parametrize("story", [stories.finished, lambda: Run(stories.with_handler()).start()])
def test_data_is_on_spans_only_with_content(story):
    run = story()
    bare, full = traced(run), traced(run, content=True)
    assert "SECRET" not in str(to_otlp_json(bare, {})) and "SECRET" in str(to_otlp_json(full, {}))
    assert [span.span_id for span in bare] == [span.span_id for span in full]


def test_a_cancel_ends_the_map_and_each_undo_says_where_its_step_was():
    run = stories.waiting()
    run.send("cancel")
    spans = traced(run)
    assert timeline.progress(of(spans, "map")[-1]) == "0 of 4 done, 1 aborted, 3 cancelled"
    undos = [timeline.title(span) for span in spans if "threadline.undoes" in span.attributes]
    assert sorted(undos) == [*(f"undo hold in pay_all[{n}]" for n in range(4)), "undo load"]
    assert {span.outcome for span in of(spans, "event") + of(spans, "sleep")} == {"cancelled"}


def test_a_cancel_or_a_fork_at_any_point_leaves_a_whole_tree():
    source = Run(stories.payables()).start({"rows": [{"ref": "big"}, {"ref": "bad"}]})
    for at in range(1, len(source.journal) + 1):
        source.auto = False
        fork = source.fork(at)
        fork.send("cancel")
        assert of(traced(fork.finish()), "leg")[-1].outcome == "cancelled"
        fork = source.fork(at).finish()
        fork.decide("reject")  # which answers False, so the item goes on to wait for its event
        assert timeline.progress(of(traced(fork.finish()), "map")[-1]) == "0 of 2 done, 1 waiting, 1 aborted"


def test_only_the_item_that_failed_is_an_error():
    broken = {1}
    row = Graph("row", stories.Check)
    row.step(name="work", retry=1)(lambda s: 1 / 0 if int(s.ref) in broken else Wait("go"))
    run = Run(stories.mapping(row)).start({"rows": [{"ref": "0"}, {"ref": "1"}, {"wrong": 2}]})
    spans = traced(run)
    assert {s.attributes["threadline.item"]: s.outcome for s in of(spans, "item")} == {0: "waiting", 1: "failed"}
    assert {s.attributes["threadline.item"] for s in spans if s.name.startswith("gave up")} == {1, 2}
    assert timeline.progress(of(spans, "map")[-1]) == "0 of 3 done, 1 waiting, 2 failed"
    broken.clear()
    run.send("resume")
    assert timeline.progress(of(traced(run), "map")[-1]) == "0 of 3 done, 2 waiting, 1 failed"


def test_on_error_is_marked_after_the_attempt_that_failed():
    spans = traced(Run(stories.with_handler()).start())
    assert [(s.name, bool(s.error)) for s in spans[1:-1]] == [
        ("step wire", True),
        ("on_error wire", False),
        ("step tell", False),
    ]


def test_a_mapped_agents_calls_are_under_its_item():
    run = Run(stories.mapping(Agent("reader", model="m")), model=lambda messages: "read").start({"rows": ["a", "b"]})
    spans = traced(run)
    assert [path(spans, span)[1:] for span in of(spans, "attempt")] == [
        ["map all", f"item all[{n}]", "chat m"] for n in range(2)
    ]


def test_an_item_that_wakes_adds_the_same_spans_however_many_others_wait():
    row = Graph("row", stories.Check)
    row.step(name="pause")(lambda s: Wait(f"go:{s.ref}"))
    row.step(name="work", after="pause")(lambda s: {"note": "done"})
    run = Run(stories.mapping(row)).start({"rows": [{"ref": str(n)} for n in range(12)]})
    for n in range(12):
        run.notify(f"go:{n}")
    roles = Counter(span.role for span in traced(run))
    assert roles == {"session": 1, "leg": 13, "map": 13, "item": 24, "attempt": 24, "event": 12}


def test_an_approval_that_was_voided_is_not_credited_to_the_ask_that_replaced_it():
    @tool(approval=Approval(count=2))
    def pay(amount: int) -> str:
        return "paid"

    agent = Agent("clerk", model="m", tools=[pay])
    run = Run(agent, model=lambda messages: "Done" if len(messages) > 1 else [("pay", '{"amount": 5}')])
    run.send("message", text="Pay")
    run.decide("approve", "dana")
    run.decide("approve", "eve", arguments={"amount": 4})
    run.decide("approve", "finn")
    assert [(s.attributes["threadline.ask.cause"], timeline.outcome(s)) for s in of(traced(run), "wait")] == [
        ("rule", "withdrawn by eve"),
        ("amended", "approved by eve, finn"),
    ]


def test_a_recorded_call_with_no_result_is_an_error_of_unknown_outcome():
    graph = Graph("one", stories.Batch)

    @graph.step()
    async def wire(state, ctx):
        await ctx.once("charge", lambda: 1 / 0)

    (call,) = of(traced(Run(graph).start()), "call")
    assert (call.name, call.outcome, call.error) == ("once charge", "unknown", "unknown_outcome")
