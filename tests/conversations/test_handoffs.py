import pytest
from pydantic import BaseModel

from tests.conversations.chat import Chat
from tests.engine.driver import readers
from threadline import Agent, Graph, Limits, Window, tool
from threadline.errors import DefinitionError

TO_BILLING, TO_TRIAGE = ("transfer_to_billing", "{}"), ("transfer_to_triage", "{}")


@tool
def look_up() -> str:
    return "found"


@tool(approval=True)
def refund() -> str:
    return "refunded"


def team(**options):
    billing = Agent("billing", model="b", instructions="Bill.", tools=[refund], description="Refunds.", **options)
    triage = Agent("triage", model="t", instructions="Sort.", tools=[look_up], handoffs=[billing])
    billing.add_handoff(triage)
    return triage


def test_the_agent_that_is_handed_a_conversation_gets_all_of_it_and_keeps_it():
    chat = Chat(team(), ["One moment.", TO_BILLING], "Billing here.", "Still billing.", [TO_TRIAGE], "Triage again.")
    chat.say("Refund?")
    assert (chat.view.reply, chat.view.agent) == ("Billing here.", "billing")
    chat.say("And?")
    chat.say("Something else")

    assert chat.speakers == ["triage", "billing", "billing", "billing", "triage"]
    second = readers.prompts(chat.journal)[1]
    assert (second.model, second.instructions, second.tools) == ("b", "Bill.", ["refund", "transfer_to_triage"])
    assert chat.requests[1][:2] == [("user", "Refund?"), ("assistant", "One moment.")]
    shown = [(event.type, event.agent) for event in chat.events() if event.type in ("text", "handoff")]
    assert shown[:3] == [("text", "triage"), ("handoff", "billing"), ("text", "billing")]


def test_the_calls_beside_a_handoff_are_those_of_the_agent_that_made_them():
    chat = Chat(team(), [TO_BILLING, *[("look_up", "{}")] * 60, TO_BILLING], "Done.")
    chat.say("Hi")
    results = [content for role, content in chat.conversation if role == "tool"]
    assert results[1:-1] == ["found"] * 60 and "already" in results[-1]
    assert chat.speakers == ["triage", "billing"]


def test_an_approval_after_a_handoff_survives_a_fork_and_tells_the_new_agents_hook():
    told = []
    chat = Chat(team(on_ask=lambda notice: told.append(notice.ask.tool)), [TO_BILLING], [("refund", "{}")], "Done.")
    chat.say("Refund?")
    assert told == ["refund"]
    fork = chat.fork()
    fork.decide("approve")
    assert (fork.view.reply, fork.view.agent, chat.view.status) == ("Done.", "billing", "waiting")


def test_agents_that_pass_a_conversation_back_and_forth_reach_the_limit():
    chat = Chat(team(limits=Limits(steps=5)), *[[TO_BILLING], [TO_TRIAGE]] * 9)
    chat.say("Hi")
    assert chat.view.asks[0].cause == "limit" and len(chat.requests) == 5


def test_the_answer_has_the_output_type_of_the_agent_that_gives_it():
    class Bill(BaseModel):
        total: int

    chat = Chat(team(output=Bill), [TO_BILLING], '{"total": 3}')
    chat.say("Hi")
    assert chat.view.output == {"total": 3}


def test_a_deploy_that_removes_the_agent_stops_the_session_and_an_edit_moves_it_on():
    chat = Chat(team(), [TO_BILLING], "Billing here.", "Triage here.")
    chat.say("Hi")
    chat.deploy(Agent("triage", model="t")).say("Hello?")
    assert chat.view.status == "failed" and """--set '{"agent":"triage"}'""" in chat.view.error
    assert "triage" in chat.send("edit", set={"agent": "nobody"})
    chat.send("cancel")
    assert chat.send("edit", set={"agent": "triage"}) is None
    chat.say("Anyone?")
    assert (chat.view.reply, chat.view.agent) == ("Triage here.", "triage")


def test_an_edit_doesnt_move_a_conversation_in_the_middle_of_a_call():
    chat = Chat(team(), [TO_BILLING], [("refund", "{}")])
    chat.say("Hi")
    assert "middle of a step" in chat.send("edit", set={"agent": "triage"})


def test_a_handoff_inside_a_graphs_step_or_a_tool_stays_there():
    class Case(BaseModel):
        answer: str = ""

    graph = Graph("case", Case)
    graph.agent(team(), prompt=lambda state: "Hi", into="answer", start=True)
    assert Chat(graph, [TO_BILLING], "Billed.").start().values == {"answer": "Billed."}

    chat = Chat(
        Agent("outer", model="o", tools=[team()]), [("triage", '{"request": "x"}')], [TO_BILLING], "In.", "Out."
    )
    chat.say("Hi")
    assert (chat.speakers, chat.view.agent) == (["outer", "triage", "billing", "outer"], "outer")
    assert chat.streamed() == ["Out."] and "handoff" not in [event.type for event in chat.events()]


def test_a_wrong_handoff_fails_when_it_is_declared_or_the_worker_starts():
    billing = Agent("billing", model="m")
    for wrong in (["billing"], "billing", [look_up], [billing, billing]):
        with pytest.raises(DefinitionError):
            Agent("triage", model="m", handoffs=wrong)
    with pytest.raises(DefinitionError, match="two programs named"):
        Agent("triage", model="m", handoffs=[Agent("triage", model="m")]).check()
    outer = Agent("outer", model="m", tools=[billing])
    billing.add_handoff(outer)
    with pytest.raises(DefinitionError, match="contains itself"):
        outer.check()


def test_the_first_agents_limit_on_steps_holds_after_a_handoff_and_its_trim_does_not():
    billing = Agent("billing", model="b", tools=[look_up])
    limited = {"limits": Limits(steps=3), "window": Window(tokens=100, summarise=False)}
    chat = Chat(Agent("triage", model="t", handoffs=[billing], **limited), [TO_BILLING], *[[("look_up", "{}")]] * 9)
    chat.say("Hi", history=[{"role": role, "content": "x" * 200} for role in ("user", "assistant") * 3])
    assert [len(request) for request in chat.requests] == [1, 9, 11] and chat.view.asks[0].cause == "limit"
