"""The agent and the graph that the machine runs, in each version that it can deploy.

The tables repeat what the declarations say, so that the ledger needn't ask the engine.
"""

import operator
from typing import Annotated

from pydantic import BaseModel

from threadline import Agent, Ask, Graph, Limits, tool

AGENT, GRAPH = "clerk", "order"
ORIGINAL = "original"

NOT_IDEMPOTENT = {"pay", "email", "charge"}
APPROVED_AT_THE_DEADLINE = {"publish"}
LAST_STEP = "ship"
BREAKPOINTS = {AGENT: ["model", "lookup", "email", "helper"], GRAPH: ["charge", "confirm", "helper", "model"]}


def needs_approval(version, name, arguments):
    if name == "pay":
        return arguments["amount"] > 10
    return name == "publish" or (name == "note" and version == "approval added")


async def on_ask(notice):
    pass


def declare_tools(version):
    """Each returns the arguments that it was given. `ref` is the id of the model's call."""

    @tool(fresh_for=30)
    async def lookup(ref: str):
        return {"ref": ref}

    @tool(approval=version == "approval added", idempotent=True, retry=2)
    async def note(ref: str):
        return {"ref": ref}

    @tool(idempotent=False)
    async def email(ref: str):
        return {"ref": ref}

    @tool(approval=lambda arguments: arguments["amount"] > 10, deadline=3600)
    async def pay(ref: str, amount: int, currency: str = "USD" if version == "default changed" else "EUR"):
        return {"ref": ref, "amount": amount, "currency": currency}

    @tool(approval=True, idempotent=True, deadline=120, default="approve")
    async def publish(ref: str, amount: int = 1):
        return {"ref": ref, "amount": amount}

    return [lookup, note, email, publish, *([] if version == "tool removed" else [pay])]


def declare_helper(version):
    return Agent("helper", model="small", tools=declare_tools(version), retry=2)


def declare_agent(version):
    tools = [*declare_tools(version), declare_helper(version)]
    return Agent(AGENT, model="large", fallback="small", tools=tools, retry=2, limits=Limits(steps=2), on_ask=on_ask)


class Order(BaseModel):
    log: Annotated[list[str], operator.add] = []
    total: int = 0
    advice: str = ""
    answer: str = ""


class OrderWithPriority(Order):
    priority: int = 3
    stamps: Annotated[list[str], operator.add] = []


def a_planned_order_has_advice(state):
    """Each session's first run breaks this, and then mends it."""
    return "plan" not in state.log or bool(state.advice)


def declare_graph(version):
    """plan, then charge, stock and helper side by side, then confirm and ship. Each runs once in a run."""
    state = OrderWithPriority if version == "field added" else Order
    graph = Graph(GRAPH, state, on_ask=on_ask, invariants=[a_planned_order_has_advice])

    def add(name, **options):
        async def step(state):
            update = {"log": [name]} | ({"stamps": [name]} if version == "field added" else {})
            if name == "confirm":
                return Ask("Ship it?", into="answer", update=update, deadline=120, default="nobody said")
            return update

        graph.step(name=name, **options)(step)
        return name

    add("plan")
    parallel = [
        add("charge", after="plan", idempotent=False),
        *([] if version == "step removed" else [add("stock", after="plan", retry=2)]),
        graph.agent(declare_helper(version), prompt=lambda state: "Advise.", into="advice", after="plan"),
    ]
    add("confirm", after=parallel)
    add(LAST_STEP, after="confirm")
    return graph


VERSIONS = {
    version: {AGENT: declare_agent(version), GRAPH: declare_graph(version)}
    for version in (ORIGINAL, "tool removed", "approval added", "default changed", "step removed", "field added")
} | {"program gone": {}}
