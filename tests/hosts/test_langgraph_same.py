"""A graph sends the same requests and gives the same result, hosted or alone."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from tests.hosts import langgraph_support as programs
from tests.hosts.langgraph_support import script, taken, use
from threadline import host
from threadline.hosts.langgraph.execution import Execution
from threadline.hosts.langgraph.messages import conversation
from threadline.journal.records import Message
from threadline.journal.values import plain
from threadline.logic.programs.adapter import Paused
from threadline.testing import local

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent")

BUSY = f"{use('pay', amount=5)} and balance and {use('search', query='q')} then {use('pay', amount=5)}"
WRONG = f"{use('pay', amount='lots')} and refuse"
THRICE = " then ".join(use("pay", amount=amount) for amount in (1, 2, 3))
TWO_CLERKS = f"{use('delegate', amount=1)} and {use('delegate', amount=2)}"
CASES = {
    "agent": [BUSY, WRONG],
    "limited_agent": [THRICE, THRICE],
    "react_agent": [BUSY],
    "structured_agent": ["Weather?"],
    "loop": [BUSY, WRONG],
    "delta_loop": [BUSY, "Thanks"],
    "loop_in_one_node": [THRICE],
    "map_reduce": [{"topics": ["a", "b", "a"]}],
    "every_kind_of_call": [{}],
    "subgraphs": [use("pay", amount=7)],
    "handoffs": [f"transfer then {use('pay', amount=5)}"],
    "delegating": [TWO_CLERKS],
    "delegating_with_memory": [use("delegate", amount=1), use("delegate", amount=2)],
    "remembering": [f"{use('remember', fact='tea')} then {use('remember', fact='jazz')}", "recall"],
    "functional": [{"topics": ["a", "b"]}, {"topics": ["c"]}],
}


async def alone(graph, inputs):
    graph = graph.copy({"checkpointer": InMemorySaver(), "store": InMemoryStore()})
    for given in inputs:
        given = {"messages": [("user", given)]} if isinstance(given, str) else given
        given = given | {"messages": programs.add_messages([], given["messages"])} if "messages" in given else given
        context = programs.Customer() if graph.context_schema else None
        result = await graph.ainvoke(given, {"configurable": {"thread_id": "t"}}, context=context)
    return result


def lose_savepoints(monkeypatch, inner_too):
    """Each step runs twice, as if its worker had been killed after its last call."""
    save, save_now, lost = Execution.save, Execution._save_now, set()

    def is_first(execution):
        return (execution._began_at, execution.run.begins) not in lost

    async def dying(execution, view=None):
        if is_first(execution):
            lost.add((execution._began_at, execution.run.begins))
            raise Paused
        await save(execution, view)

    monkeypatch.setattr(Execution, "save", dying)
    if inner_too:
        monkeypatch.setattr(Execution, "_save_now", lambda execution: is_first(execution) or save_now(execution))
    return lost


@pytest.mark.parametrize("name", CASES)
async def test_hosted_is_the_same_as_alone_even_if_savepoints_are_lost(name, threadline_model, monkeypatch):
    threadline_model.script = script
    taken(threadline_model)
    graph = getattr(programs, name)()
    result = await alone(graph, CASES[name])
    expected = taken(threadline_model)
    for loses in (False, True):
        # A sub-agent's own memory is saved before its tool returns, so no kill can lose only that.
        lost = lose_savepoints(monkeypatch, inner_too=name != "delegating_with_memory") if loses else None
        async with local(host("app", graph)) as client:
            session = client.session("s", "app")
            for given in CASES[name]:
                view = await (session.send(given) if isinstance(given, str) else session.start(given))
                assert view.status in ("idle", "done"), (view.error, view.asks)
        assert taken(threadline_model) == expected
        assert view.usage.tokens > 0 and bool(lost) == loses
        if "messages" in result:
            assert [Message(**message) for message in view.state["messages"]] == conversation(result["messages"])
        assert view.output == plain(result.get("structured_response") if "messages" in result else result)
