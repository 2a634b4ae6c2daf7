"""Programs in ADK's own idiom make the same requests and give the same results, hosted and alone.

Each is a function of a model and a list to note what ran in.
"""

import asyncio
import json
from dataclasses import dataclass, field
from datetime import date

import pytest
from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, RunConfig, SequentialAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.events import Event, EventActions
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.tools import AgentTool, FunctionTool, LongRunningFunctionTool, ToolContext, exit_loop
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import Workflow
from google.genai import types
from pydantic import BaseModel

from tests.hosts.adk_support import Alone, crashing, script, scripted, through_crashes
from threadline.hosts import host
from threadline.hosts.adk.values import shown
from threadline.testing import ToolCall, local

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*EXPERIMENTAL:UserWarning")


@dataclass
class Case:
    agent: object
    says: dict  # by the first word of an agent's instruction, its replies in order. The last one repeats.
    sends: tuple = ("Go",)
    options: dict = field(default_factory=dict)


def calls(*made):
    """Each is a name and its arguments. The ids are the same in every run, so that requests can be compared."""
    return [ToolCall(name, json.dumps(arguments), id=f"call_{name}_{n}") for n, (name, arguments) in enumerate(made)]


class Order(BaseModel):
    id: int
    due: date
    note: str | None = None


def tools_and_state(llm, ran):
    def add(item: str, tool_context: ToolContext) -> dict:
        """Put an item in the cart."""
        ran.append(f"tool add {item}")
        tool_context.state.setdefault("cart", []).append(item)
        tool_context.state["user:adds"] = tool_context.state.get("user:adds", 0) + 1
        tool_context.state["temp:due"] = date(2027, 1, 2)
        tool_context.state["due"] = date(2027, 1, 2)
        return {"added": item, "nothing": None}

    async def check_out(tool_context: ToolContext):
        """Pay."""
        ran.append("tool check_out")
        return f"{tool_context.state['temp:due'].year}: {tool_context.state['cart']}"

    def instruction(context):
        ran.append("instruction")
        return f"shop with {context.state.get('cart')} {context.state.get('user:adds')} {context.state.get('due')!r}"

    agent = LlmAgent(name="shop", model=llm, instruction=instruction, tools=[add, check_out], output_key="last")
    adds = calls(("add", {"item": "tea"}), ("add", {"item": "jam"}))
    return Case(agent, {"shop": [adds, calls(("check_out", {})), "Paid.", "Bye."]}, ("Buy", "Thanks"))


def callbacks_and_plugins(llm, ran):
    class Audit(BasePlugin):
        async def before_run_callback(self, *, invocation_context):
            ran.append("before run")

        async def after_tool_callback(self, *, tool, tool_args, tool_context, result):
            ran.append(f"after {tool.name} {result!r}")

        async def on_event_callback(self, *, invocation_context, event):
            ran.append(f"event of {event.author}")

    def look_up(id: int, region: str = "") -> Order:
        """Find an order."""
        ran.append(f"tool look_up {id} {region}")
        return Order(id=id, due=date(2027, 3, 4))

    def before_tool(tool, args, tool_context):
        args["region"] = "eu"
        return {"error": "no such order"} if args["id"] == 0 else None

    def after_tool(tool, args, tool_context, tool_response):
        return {"year": tool_response.due.year} if isinstance(tool_response, Order) else None

    def before_model(callback_context, llm_request):
        callback_context.state["asked"] = callback_context.state.get("asked", 0) + 1
        if llm_request.contents[-1].parts[0].text == "ping":
            return LlmResponse(content=types.ModelContent("pong"))
        return None

    def after_model(callback_context, llm_response):
        if text := llm_response.content.parts[0].text:
            llm_response.content.parts[0].text = text.upper()

    agent = LlmAgent(
        name="desk",
        model=llm,
        instruction="desk {asked?}",
        tools=[look_up],
        before_tool_callback=before_tool,
        after_tool_callback=after_tool,
        before_model_callback=before_model,
        after_model_callback=after_model,
        before_agent_callback=lambda callback_context: ran.append("before agent"),
    )
    says = {"desk": [calls(("look_up", {"id": 0}), ("look_up", {"id": 5})), "In March."]}
    return Case(App(name="desk", root_agent=agent, plugins=[Audit("audit")]), says, ("ping", "When?"))


def refund_tool(ran):
    def refund(amount: int) -> str:
        """Give money back."""
        ran.append(f"tool refund {amount}")
        return f"refunded {amount}"

    return refund


def transfer(llm, ran):
    billing = LlmAgent(name="billing", model=llm, instruction="billing", tools=[refund_tool(ran)])
    says = {
        "front": [calls(("transfer_to_agent", {"agent_name": "billing"}))],
        "billing": [calls(("refund", {"amount": 5})), "Refunded.", "Welcome."],
    }
    return Case(LlmAgent(name="front", model=llm, instruction="front", sub_agents=[billing]), says, ("Hi", "Thanks"))


def pipeline(llm, ran):
    class Tally(BaseAgent):
        async def _run_async_impl(self, ctx):
            ran.append("tally")
            delta = {"rounds": ctx.session.state.get("rounds", 0) + 1}
            yield Event(author=self.name, invocation_id=ctx.invocation_id, actions=EventActions(state_delta=delta))

    def agent(name, instruction="", **more):
        return LlmAgent(name=name, model=llm, instruction=f"{name} {instruction}", output_key=name, **more)

    research = ParallelAgent(name="research", sub_agents=[agent("left", tools=[refund_tool(ran)]), agent("right")])
    writer = agent("writer", "{left} {right} {rounds}", include_contents="none")
    critic = agent("critic", "{writer}", tools=[exit_loop], include_contents="none")
    loop = LoopAgent(name="loop", sub_agents=[Tally(name="tally"), writer, critic], max_iterations=4)
    says = {
        "left": [calls(("refund", {"amount": 1})), "L"],
        "right": ["R"],
        "writer": ["Draft 1", "Draft 2"],
        "critic": ["Again", calls(("exit_loop", {}))],
    }
    return Case(SequentialAgent(name="all", sub_agents=[research, loop]), says)


def agents_as_tools(llm, ran):
    clerk = LlmAgent(name="clerk", model=llm, instruction="clerk", tools=[refund_tool(ran)], output_key="clerk")
    expert = LlmAgent(name="expert", model=llm, instruction="expert", mode="single_turn", output_key="advice")
    boss = LlmAgent(
        name="boss",
        model=llm,
        instruction="boss {clerk?} {advice?}",
        tools=[AgentTool(clerk, include_plugins=False)],
        sub_agents=[expert],
    )
    says = {
        "boss": [calls(("clerk", {"request": "Refund"})), calls(("expert", {"request": "Right?"})), "Done."],
        "clerk": [calls(("refund", {"amount": 2})), "It is back."],
        "expert": ["Yes."],
    }
    return Case(boss, says)


def task_agent(llm, ran):
    form = LlmAgent(name="form", model=llm, instruction="form", mode="task", tools=[refund_tool(ran)])
    says = {
        "boss": [calls(("form", {"request": "Refund"})), "All done."],
        "form": ["How much?", calls(("refund", {"amount": 3})), calls(("finish_task", {"result": "ok"}))],
    }
    return Case(LlmAgent(name="boss", model=llm, instruction="boss", sub_agents=[form]), says, ("Go", "3"))


class Verdict(BaseModel):
    refunded: int


def typed_output_and_toolset(llm, ran):
    class Tools(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [FunctionTool(refund_tool(ran))]

    agent = LlmAgent(name="a", model=llm, instruction="a", tools=[Tools()], output_schema=Verdict, output_key="out")
    return Case(agent, {"a": [calls(("refund", {"amount": 4})), '{"refunded": 4}']})


def long_running_and_streamed(llm, ran):
    def order_cake(size: int):
        """Start baking."""
        ran.append("tool order_cake")
        return {"status": "pending"}

    def after_model(callback_context, llm_response):
        callback_context.state["pieces"] = callback_context.state.get("pieces", 0) + 1

    tools = [LongRunningFunctionTool(order_cake)]
    agent = LlmAgent(name="a", model=llm, instruction="a {pieces?}", tools=tools, after_model_callback=after_model)
    says = {"a": [calls(("order_cake", {"size": 2})), "It is in the oven now.", "Not yet."]}
    return Case(agent, says, ("Bake", "Ready?"), {"run_config": RunConfig(streaming_mode=StreamingMode.SSE)})


def compaction(llm, ran):
    config = EventsCompactionConfig(compaction_interval=2, overlap_size=0)
    app = App(name="desk", root_agent=LlmAgent(name="a", model=llm, instruction="a"), events_compaction_config=config)
    return Case(app, {"a": ["One.", "Two.", "Three."], "": ["They counted."]}, ("1", "2", "3"))


def workflow(llm, ran):
    def classify(node_input: str, ctx):
        ran.append("tool classify")
        ctx.state["asked"] = node_input
        yield Event(output={"amount": 9}, route="money")

    async def pay(node_input: str):
        ran.append("tool pay")
        await asyncio.sleep(0)
        return f"paid after {node_input}"

    def ignore():
        ran.append("tool ignore")

    refund = FunctionTool(refund_tool(ran))
    judge = LlmAgent(name="judge", model=llm, instruction="judge {asked}")
    edges = [("START", classify), (classify, {"money": refund, "other": ignore}), (refund, judge, pay)]
    closer = LlmAgent(name="closer", model=llm, instruction="closer")
    return Case(Workflow(name="flow", edges=[*edges, (pay, closer)]), {"judge": ["fine"], "closer": ["Closed."]})


def nodes_as_tools(llm, ran):
    async def count(up_to: int, tool_context: ToolContext):
        """Count, and say how far it is."""
        ran.append("tool count")
        yield Event(message="half way", state={"counted": up_to})
        yield up_to

    agent = LlmAgent(name="a", model=llm, instruction="a {counted?}", tools=[count])
    return Case(agent, {"a": [calls(("count", {"up_to": 3})), "Three."]})


CASES = [
    tools_and_state,
    callbacks_and_plugins,
    transfer,
    pipeline,
    agents_as_tools,
    task_agent,
    typed_output_and_toolset,
    long_running_and_streamed,
    compaction,
    workflow,
    nodes_as_tools,
]


def bodies(model):
    """Parallel agents ask in any order."""
    sent, model.requests = sorted(json.dumps(request.body) for request in model.requests), []
    return sent


@pytest.mark.parametrize("crashes", [False, True], ids=["whole", "crashing"])
@pytest.mark.parametrize("program", CASES)
async def test_it_does_what_it_does_alone(program, crashes, model):
    case = program(scripted(model), ran_alone := [])
    model.script = script(case.says)
    alone = Alone(case.agent, **case.options)
    replies = [await alone.send(text) for text in case.sends]
    state, asked = (await alone.session()).state, bodies(model)

    case = program(scripted(model), ran := [])
    model.script = script(case.says)
    hosted = host("desk", case.agent, **case.options)
    async with local(crashing(hosted) if crashes else hosted) as client:
        session = client.session("s", "desk")
        views = [await through_crashes(session, await session.send(text)) for text in case.sends]
        shared = {f"user:{item.key}": item.value for item in await client.memory.search(("adk",))}

    assert [view.reply for view in views] == replies
    assert views[-1].state.get("state", {}) | shared == shown(state)
    if crashes:
        assert hosted.adapter.crashes > 2
        assert sorted(set(bodies(model))) == asked if program is pipeline else bodies(model) == asked
        ran, ran_alone = ([what for what in each if what.startswith("tool")] for each in (ran, ran_alone))
    else:
        assert bodies(model) == asked
    assert sorted(ran) == sorted(ran_alone)
