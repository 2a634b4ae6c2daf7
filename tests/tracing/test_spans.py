import json
import random
from datetime import timedelta

import pytest

from tests.tracing.journals import DAY, Journal, jokes, look_up, named, outline, refund, refunded, reply
from threadline.edges.export.protobuf import to_protobuf
from threadline.journal import entries as e
from threadline.journal.ids import attempt_span_id
from threadline.journal.records import Message
from threadline.logic.engine.facts import Signal
from threadline.logic.programs.agent import Agent
from threadline.logic.spans import Span, SpanEvent, TraceOptions, Tracer, to_otlp_json
from threadline.testing.collector import decode

SECRET = "hunter2"


def test_a_kill_and_a_pause_make_one_trace_with_a_leg_on_each_side_of_the_wait():
    journal = refunded()
    spans = journal.spans()
    assert outline(spans) == [
        "session support",
        "  invoke_agent support [waiting]",
        "    chat big",
        "    execute_tool look_up [killed]",
        "    execute_tool look_up",
        "    chat big",
        "  wait approval refund [approve]",
        "  invoke_agent support",
        "    execute_tool look_up",
        "    reads rechecked [unchanged]",
        "    execute_tool refund",
        "    chat big",
    ]
    assert spans[0].name == "session support" and spans[0].checkpoint == 1 and spans[0].seconds == 0
    assert {span.trace_id for span in spans} == {journal.state.trace_id}
    assert {(span.session, span.attributes["gen_ai.conversation.id"]) for span in spans} == {("ticket",) * 2}
    [killed] = [span for span in spans if span.error]
    assert killed.span_id == attempt_span_id(journal.state.trace_id, "s2", 1)
    assert killed.attributes["error.type"] == "worker_lost"


def test_a_wait_says_who_decided_and_ends_when_they_did():
    journal = Journal().send().say("", "refund")
    decided = journal.now + timedelta(days=2)
    journal.now += timedelta(days=5)  # no worker was up
    journal.advance(Signal("approval", "approve", {"ask": "a1", "by": "dana"}, decided))
    [wait] = named(journal.spans(), "wait approval refund")
    assert wait.end == decided and wait.seconds == wait.attributes["threadline.wait.seconds"] == 2 * DAY
    assert wait.attributes["threadline.by"] == "dana"
    assert wait.attributes["threadline.decision.at"] == decided.isoformat()


def test_a_senders_clock_has_no_say_in_when_a_wait_ends():
    journal = Journal().send().say("", "refund").signal("approve", ask="a1", at="2060-01-01T00:00:00Z", after=5)
    [wait] = named(journal.spans(), "wait approval refund")
    assert wait.seconds == wait.attributes["threadline.wait.seconds"] == 5


def test_usage_is_on_each_model_call_and_its_total_on_the_leg():
    spans = refunded().spans()
    chat, leg = named(spans, "chat big")[0], named(spans, "invoke_agent support")[0]
    assert chat.kind == "client"
    assert {key: value for key, value in chat.attributes.items() if "usage" in key} == {
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 30,
        "threadline.usage.cost": 0.25,
    }
    assert (leg.attributes["threadline.total.input_tokens"], leg.attributes["threadline.total.cost"]) == (
        200,
        0.5,
    )
    assert not any(key.startswith("gen_ai.usage") for key in leg.attributes)


def test_calls_that_never_ran_are_spans_and_only_the_invalid_one_is_an_error():
    journal = Journal().send().say("", "refund", "made_up").signal("reject", ask="a1").say("Sorry.")
    spans = journal.spans()
    assert outline(spans)[3:7] == [
        "    execute_tool unknown [invalid]",
        "  wait approval refund [reject]",
        "  invoke_agent support",
        "    execute_tool refund [rejected]",
    ]
    assert [span.name for span in spans if span.error] == ["execute_tool unknown"]


def test_an_answer_for_a_call_that_was_cut_off_is_not_a_second_call():
    journal = Journal().send().say("", "refund").signal("approve", ask="a1").fail("refund")
    spans = journal.signal("answer", ask="a2", value="It went through.").say("Done.").spans()
    assert [span.outcome for span in named(spans, "execute_tool refund")] == ["killed"]
    assert [span.outcome for span in named(spans, "settled refund")] == ["answered"]


def test_a_cancel_ends_every_open_span_without_an_error():
    spans = Journal().send().say("", "look_up", "refund").signal("cancel", by="lee").spans()
    assert set(outline(spans)) >= {
        "  invoke_agent support [cancelled]",
        "    execute_tool look_up [cancelled]",
        "    execute_tool refund [cancelled]",
        "  wait approval refund [withdraw]",
        "    cancelled",
    }
    assert not any(span.error for span in spans)


def test_a_failure_and_what_people_did_about_it_are_visible():
    journal = Journal().send().fail("model", "invalid_api_key", remedy="none")
    journal.signal("approve", ask="a9").signal("edit", set={"context": {"tier": 2}}, by="lee")
    journal.program = Agent("support", model="other")
    spans = journal.signal("resume", by="lee").say("Back.").spans()
    assert outline(spans)[1:] == [
        "  invoke_agent support [failed]",
        "    chat big [failed]",
        "    failed [failed]",
        "  signal ignored",
        "  edited",
        "  definition changed",
        "  resumed",
        "  invoke_agent support",
        "    chat other",
    ]
    [edit] = named(spans, "edited")
    assert (edit.attributes["threadline.by"], edit.attributes["threadline.fields"]) == ("lee", ("context",))


def test_a_queued_message_gets_a_leg_of_its_own():
    spans = Journal().send().send().say("One.").say("Two.").spans()
    assert [span.attributes["threadline.turn"] for span in named(spans, "invoke_agent support")] == [1, 2]
    assert len(named(spans, "message queued")) == 1


def test_a_sub_agent_nests_in_each_leg_that_it_worked_in():
    journal = Journal().send().say("", ("clerk", {"request": "Refund it"})).say("", "refund")
    spans = journal.signal("approve", ask="a1").finish("refund").say("Refunded.").say("Done.").spans()
    assert outline(spans)[1:] == [
        "  invoke_agent support [waiting]",
        "    chat big",
        "    invoke_agent clerk [waiting]",
        "      chat small",
        "  wait approval refund [approve]",
        "  invoke_agent support",
        "    invoke_agent clerk",
        "      execute_tool refund",
        "      chat small",
        "    chat big",
    ]
    assert named(spans, "invoke_agent support")[1].attributes["threadline.total.cost"] == 0.5


def test_a_threads_usage_adds_up_once_over_agents_retries_and_calls_in_steps():
    nested = Journal().send().fail("model", "length", usage=reply().usage).advance(seconds=60)
    nested.say("", ("clerk", {"request": "Refund"})).say("", "refund").signal("approve", ask="a1")
    nested.finish("refund", value="done").say("Done.").say("Refunded.").chat()
    for journal in (nested, joke()):
        for spans in (journal.spans(), journal.spans(per_turn=True)):
            assert {span.attributes["langsmith.metadata.thread_id"] for span in spans} == {journal.id}
            for count in ("input_tokens", "output_tokens"):
                calls = sum(span.attributes.get(f"gen_ai.usage.{count}", 0) for span in spans)
                legs = sum(span.attributes.get(f"threadline.total.{count}", 0) for span in spans if span.role == "leg")
                assert calls == legs == getattr(journal.state.usage, count) > 0


def test_a_hook_that_runs_during_a_pause_hangs_from_the_root():
    hooked = Agent("support", model="big", tools=[refund], on_ask=lambda notice: None)
    journal = Journal(program=hooked).send().say("", "refund").finish("opened")
    assert outline(journal.spans())[1:] == [
        "  invoke_agent support [waiting]",
        "    chat big",
        "  notify opened",
    ]


def joke(text="Why?"):
    journal = Journal(program=jokes).signal("start", input={"text": text})
    attempt, asked = journal.attempt(), [Message(role="user", content=text)]
    found = e.MemoryRef(namespace=[text], key=text, version=3, value=text, written_by="earlier")
    inside = [
        e.MemoryUsed(**attempt, id="1", op="search", namespace=[text], query=text, items=[found]),
        e.Prompted(**attempt, id="1", model="big", instructions=text, messages=asked, reply=reply(text)),
    ]
    journal.finish(inside=inside, value={"text": text}, question=e.Question(text=text, into="verdict"))
    return journal.signal("answer", ask="a1", value=text, after=60)


def test_calls_inside_a_graph_step_are_under_it():
    spans = joke().spans()
    assert outline(spans) == [
        "session jokes",
        "  invoke_workflow jokes [waiting]",
        "    step write",
        "      search_memory",
        "      chat big",
        "  wait question write [answer]",
        "  invoke_workflow jokes",
    ]
    assert named(spans, "search_memory")[0].attributes["threadline.memory.written_by"] == ("earlier",)
    assert named(spans, "invoke_workflow jokes")[0].attributes["threadline.total.cost"] == 0.25


def test_a_fork_has_a_trace_of_its_own_that_links_to_its_source():
    source = refunded()
    fork = source.fork("what-if", at=5).signal("reject", ask="a2").say("No refund.")
    theirs, ours = source.spans(), fork.spans()
    assert outline(ours)[0] == "session support" and {span.session for span in ours} == {"what-if"}
    assert [(link.trace_id, link.span_id) for link in ours[0].links] == [(theirs[0].trace_id, theirs[0].span_id)]
    assert {span.trace_id for span in ours} == {fork.state.trace_id} != {source.state.trace_id}
    assert not {span.span_id for span in ours} & {span.span_id for span in theirs}


def test_per_turn_traces_are_linked_and_their_waits_are_instants():
    journal = Journal().chat(2).send().say("", "refund").signal("reject", ask="a1", after=DAY).say("No.")
    spans = journal.spans(per_turn=True)
    roots = [span for span in spans if span.parent_id is None]
    expected = [TraceOptions(per_turn=True).trace_id(journal.state.trace_id, turn) for turn in (1, 2, 3)]
    assert [root.trace_id for root in roots] == expected and len(set(expected)) == 3
    assert expected[0] == journal.state.trace_id
    assert all(root.links[0].span_id == roots[0].span_id for root in roots[1:])
    [wait] = named(spans, "wait approval refund")
    assert (wait.trace_id, wait.seconds, wait.attributes["threadline.wait.seconds"]) == (expected[2], 0, DAY)


def secretive():
    """Journals with the secret in every place where a user, a model or a tool can write."""
    journal = Journal().signal("message", text=SECRET, message_id=SECRET, context={SECRET: SECRET}).send(SECRET)
    order = {"order": SECRET}
    journal.say(SECRET, ("look_up", order), ("refund", order), ("refund", order), SECRET, ("look_up", {"order": []}))
    journal.fail("look_up", "KeyError", SECRET, traceback=SECRET).advance(seconds=60)
    journal.finish("look_up", value=SECRET, error=True).signal(SECRET, ask=SECRET).signal("reject", ask=SECRET)
    journal.signal("reject", ask="a1", reason=SECRET).signal("approve", ask="a2", arguments={"order": SECRET * 2})
    journal.finish("refund", value=SECRET).say("", ("clerk", {"request": SECRET})).say(SECRET)
    journal.fail("model", "BadRequest", SECRET, remedy="none").signal("edit", set={"context": {SECRET: 1}})
    return [journal.signal("cancel", reason=SECRET), joke(SECRET)]


def test_no_text_leaves_without_the_opt_in():
    for journal in secretive():
        assert SECRET not in json.dumps(to_otlp_json(journal.spans(), {}))
        with_content = journal.spans(content=True)
        assert SECRET in json.dumps(to_otlp_json(with_content, {}))
        assert [span.span_id for span in with_content] == [span.span_id for span in journal.spans()]


def test_each_model_call_shows_the_messages_that_are_new_to_it():
    spans = refunded().spans(content=True)
    first, second, _ = (span.attributes for span in named(spans, "chat big"))
    assert json.loads(first["gen_ai.system_instructions"]) == [{"type": "text", "content": "Be kind."}]
    assert json.loads(first["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "I was charged twice"}]}
    ]
    assert json.loads(first["gen_ai.output.messages"])[0]["parts"][0]["name"] == "look_up"
    assert json.loads(second["gen_ai.input.messages"]) == [
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c0", "response": "paid"}]}
    ]
    assert second["threadline.input.offset"] == 2 and "gen_ai.system_instructions" not in second


def test_a_tool_span_shows_the_arguments_that_were_approved():
    journal = Journal().send().say("", ("refund", {"order": "1"}))
    spans = journal.signal("approve", ask="a1", arguments={"order": "2"}).finish(value="ok").spans(content=True)
    assert named(spans, "execute_tool refund")[0].attributes["gen_ai.tool.call.arguments"] == '{"order":"2"}'
    assert named(spans, "wait approval refund")[0].attributes["threadline.decision.amended"] is True


def test_content_is_bounded_and_grows_linearly():
    def size(journal):
        return len(to_protobuf(journal.spans(content=True), {}))

    assert size(Journal().chat(100, "x" * 2000)) < 10.1 * size(Journal().chat(10, "x" * 2000))
    huge = Journal().chat(1, "x" * 5_000_000)
    assert size(huge) < 80_000
    [message] = json.loads(named(huge.spans(content=True), "chat big")[0].attributes["gen_ai.input.messages"])
    assert message["parts"][0]["content"].endswith("characters left out]")


def test_json_and_protobuf_carry_the_same_spans_whatever_their_values():
    spans = refunded().fork("fork").spans() + refunded().spans(content=True)
    odd = {"text": "a\ud800\0", "huge": 2**200, "nan": float("nan"), "none": (), "no": False, "zero": 0}
    at = spans[0].start.replace(year=1900)
    ids = {"trace_id": "ab" * 16, "span_id": "cd" * 8, "parent_id": None, "checkpoint": 1}
    events = (SpanEvent("\ud800", at),)
    spans.append(Span(**ids, name="\ud800", start=at, end=at, attributes=odd, error="\ud800", events=events))
    document = json.loads(json.dumps(to_otlp_json(spans, {"a": "b"}), allow_nan=False, ensure_ascii=False).encode())
    assert [span.data for span in decode(document)] == [span.data for span in decode(to_protobuf(spans, {}))]
    assert document["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"] == spans[0].trace_id
    assert decode(document)[-1].attributes["huge"] == str(2**200)


def wander(seed):
    """A session, and its forks, to which anything may happen next."""
    dice = random.Random(seed)
    inner = Agent("inner", model="small", tools=[look_up, refund], description="Helps.")
    middle = Agent("middle", model="small", tools=[refund, inner], description="Helps.")
    program = Agent("outer", model="big", tools=[look_up, refund, middle], on_ask=lambda notice: None, retry=2)
    calls = ["look_up", "refund", "nothing", ("middle", {"request": "Go"}), ("inner", {"request": "Go"})]
    journal = Journal(program=program).send()
    for number in range(60):
        roll, running, asks = dice.random(), journal.running(), list(journal.state.asks)
        if roll < 0.03:
            yield journal
            journal = journal.fork(f"fork-{number}", dice.randint(1, len(journal.checkpoints)))
        elif roll < 0.12:
            journal.signal(dice.choice(["cancel", "resume", "resume", "bogus"]))
        elif roll < 0.16:
            journal.signal("message", text="Hello", pause_before=["look_up"], pause_after=["model"])
        elif asks and roll < 0.45:
            journal.signal(dice.choice(["approve", "approve", "reject"]), ask=dice.choice(asks), after=DAY)
        elif not running:
            journal.send().advance(seconds=60)
        elif roll < 0.55:
            journal.fail(dice.choice(running).name, dice.choice(["worker_lost", "Boom"]))
        elif (name := dice.choice(running).name) == "model":
            journal.say("Text", *dice.choices(calls, k=dice.randint(0, 3)))
        else:
            journal.finish(name, value=dice.randint(0, 1))
    yield journal


@pytest.mark.parametrize("options", [TraceOptions(), TraceOptions(content=True, per_turn=True)])
def test_whatever_happens_no_span_is_repeated_and_none_is_an_orphan_at_rest(options):
    for seed in range(50):
        for journal in wander(seed):
            tracer, made, ended = Tracer(options), {}, 0
            for checkpoint in journal.checkpoints:
                if isinstance(checkpoint.entries and checkpoint.entries[0], e.Forked):
                    made, ended = {}, 0
                for span in tracer.feed(checkpoint):
                    assert made.setdefault(span.span_id, span) is span and span.start <= span.end, seed
                ended += sum(isinstance(entry, e.Finished | e.Faulted) for entry in checkpoint.entries)
                if checkpoint.status != "running":
                    children = [span for span in made.values() if span.parent_id]
                    assert all(made[span.parent_id].trace_id == span.trace_id for span in children), seed
            assert sum(span.role == "attempt" for span in made.values()) == ended, seed
