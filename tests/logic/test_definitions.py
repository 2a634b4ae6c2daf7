import operator
import socket
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model

from threadline import Agent, Context, Graph, Limits, Retry, Threadline, Window, tool
from threadline.errors import DefinitionError
from threadline.logic.diagram import mermaid


class State(BaseModel):
    text: str = ""


def hinted(order: str) -> str:
    return order


def unhinted(order):
    pass


def starred(*orders: str):
    pass


def opaque(connection: socket.socket):
    pass


def graph_with(*steps):
    graph = Graph("g", State)
    for name, options in steps:
        graph.step(name=name, **options)(lambda state: None)
    return graph


def state_with(annotation):
    return create_model("Odd", field=(annotation, ...))


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: tool(unhinted), '"order" of tool "unhinted" has no type hint'),
        (lambda: tool(starred), "only named arguments"),
        (lambda: tool(opaque), "JSON can't carry"),
        (lambda: tool(name="no spaces")(hinted), "can't name a tool"),
        (lambda: tool(approval="yes")(hinted), "True, False or a function"),
        (lambda: tool(approval=True, fresh_for=5)(hinted), "runs again unasked"),
        (lambda: tool(timeout="soon")(hinted), "timedelta or a number"),
        (lambda: Agent("a", model="m", tools=[tool(hinted), tool(hinted)]), 'two tools named "hinted"'),
        (lambda: Agent("a", model="m", tools=[hinted]), "Put @tool on it"),
        (lambda: Agent("a b", model="m"), "can't name a program"),
        (lambda: Agent("a", model="m", output=dict), "pydantic model"),
        (lambda: Retry(attempts=0), "at least one"),
        (lambda: Agent("a", model="m", retry="3"), "`retry` must be a number"),
        (lambda: Agent("a", model="m", limits=5), "must be a Limits"),
        (lambda: Agent("a", model="m", on_ask=[print]), "`on_ask` .* must be a function"),
        (lambda: Agent("a", model="m", output=State, repairs="2"), "`repairs` .* must be a number"),
        (lambda: Agent("a", model="m", description=("Refunds.",)), "`description` .* must be a str"),
        (lambda: Agent("a", model="m", tools=tool(hinted)), "`tools` .* must be a list"),
        (lambda: Agent("a", model="m", invariants=bool), "`invariants` .* must be a list"),
        (lambda: Graph("g", State, invariants="abc"), "invariant .* must be a function"),
        (lambda: Limits(steps=""), "steps must be a number"),
        (lambda: Agent("a", model="m", window=4000), "must be a Window"),
        (lambda: Agent("a", model="m", settings=3), "needs a dict"),
        (lambda: Limits(steps="5"), "steps must be a number"),
        (lambda: Window("5000"), "`tokens` must be a number"),
        (lambda: Limits(cost=-1), "above zero"),
        (lambda: Graph("g", dict), "pydantic model"),
        (lambda: Graph("g", state_with(Annotated[list[str], lambda only: only])), "must take two values"),
        (lambda: Graph("g", state_with(Annotated[dict[str, int], operator.add])), "can't be added to"),
        (lambda: Graph("g", state_with(Annotated[int, max, min])), "2 reducers"),
        (lambda: Graph("g", state_with(SecretStr)), "is a secret"),
        (lambda: Graph("g", State).step()(lambda: None), "can't name a step"),
        (lambda: Graph("g", State).step(name="s")(lambda a, b, c: None), r"\(state\) or \(state, ctx\)"),
        (lambda: Graph("g", State).step(hinted), "with its brackets"),
        (lambda: graph_with(("a", {}), ("a", {})), 'two steps named "a"'),
        (lambda: graph_with(("a", {"after": hinted})), "hinted is not a step"),
        (lambda: Threadline(graph_with()), "nowhere to start"),
        (lambda: Threadline(graph_with(("a", {}), ("b", {"after": "z"}))), 'names "z", which is not a step'),
        (lambda: Threadline(graph_with(("a", {}), ("b", {"start": False}))), 'Nothing leads to step "b"'),
        (lambda: Threadline(graph_with(("a", {}), ("b", {"after": "c"}), ("c", {"after": "b"}))), "Nothing leads"),
        (lambda: Threadline(Agent("a", model="m"), Agent("a", model="m")), 'Two programs are named "a"'),
        (lambda: Threadline(Agent("a", model="m", tools=[Agent("a", model="m")])), 'two programs named "a"'),
        (lambda: Threadline([Agent("a", model="m")]), "takes agents and graphs"),
    ],
)
def test_a_wrong_definition_says_what_is_wrong(declare, cause):
    with pytest.raises(DefinitionError, match=cause):
        declare()


def test_a_tools_schema_comes_from_its_hints_and_leaves_the_context_out():
    @tool
    def find(ctx: Context, json: Annotated[str, Field(description="What")], _kind: Literal["a", "b"] = "a") -> str:
        """Find it."""
        return json

    assert find.spec.description == "Find it."
    assert find.spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["json"],
        "properties": {
            "json": {"type": "string", "description": "What"},
            "_kind": {"type": "string", "enum": ["a", "b"], "default": "a"},
        },
    }
    assert find.parameters.parse({"json": "x"}) == {"json": "x", "_kind": "a"} and find(None, "x") == "x"


def test_a_tool_is_idempotent_unless_it_needs_approval_or_says_otherwise():
    made = [tool(hinted), tool(approval=True)(hinted), tool(approval=bool, idempotent=True)(hinted)]
    assert [item.idempotent for item in made] == [True, False, True]


def test_a_diagram_shows_sequences_joins_and_routes():
    graph = graph_with(("a", {"goes_to": "end"}), ("b", {}), ("c", {"after": ["a", "b"]}), ("end", {"start": False}))
    graph.check()
    edges = [line.strip() for line in mermaid(graph.definition).splitlines() if "->" in line]
    assert edges == ["begin --> n0", "n0 -.-> n3", "begin --> n1", "n0 --> n2", "n1 --> n2"]
