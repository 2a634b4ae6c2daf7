"""A program as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Mapping

from threadline.journal.records import Definition, StepSpec, ToolSpec


def mermaid(definition: Definition) -> str:
    """Nodes are numbered, since a step may be named `end` or `graph`, which Mermaid reserves."""
    graphs = {graph.name: graph for graph in definition.graphs}
    if definition.host:
        lines = _hosted(definition)
    else:
        lines = _agent(definition) if definition.kind == "agent" else _graph(definition, graphs, "")
    return "\n    ".join(["flowchart TD", *lines])


def _agent(definition: Definition) -> Iterator[str]:
    """With each agent that may come to have its conversation."""
    known, team = {agent.name: agent for agent in definition.agents}, [definition]
    prefixes = {definition.name: ""}
    yield "begin((start))"
    for agent in team:
        prefix = prefixes[agent.name]
        yield f"{prefix}model[{_text(agent.name)}]"
        yield from [] if prefix else ["begin --> model"]
        for option in ("check_input", "check_output"):
            if name := getattr(agent, option):
                yield f"{prefix}model -.-|{option}| {prefix}{option}{{{{{_text(name)}}}}}"
        for index, tool in enumerate(agent.tools):
            if tool.name not in [f"transfer_to_{name}" for name in agent.handoffs]:
                yield from (
                    f"{prefix}n{index}[{_text(tool.name)}]",
                    f"{prefix}model <-.->{_gate(tool)} {prefix}n{index}",
                )
        for name in agent.handoffs:
            if name not in prefixes:
                prefixes[name] = f"a{len(team)}_"
                team.append(known[name])
            yield f"{prefix}model -->|handoff| {prefixes[name]}model"


def _hosted(definition: Definition) -> Iterator[str]:
    """Its definition doesn't say which step calls which tool, nor what is inside a step."""
    if not definition.steps:
        yield from _agent(definition)
        return
    steps = [step.model_copy(update={"graph": None}) for step in definition.steps]
    yield f"subgraph host [{_text(definition.name)}]"
    yield from (f"    {line}" for line in _graph(definition.model_copy(update={"steps": steps}), {}, ""))
    yield "end"
    for index, tool in enumerate(definition.tools):
        yield from (f"t{index}[{_text(tool.name)}]", f"host <-.->{_gate(tool)} t{index}")


def _gate(tool: ToolSpec) -> str:
    if tool.approval == "never":
        return ""
    return f"|{tool.approvers.count} approvals|" if tool.approvers and tool.approvers.count > 1 else "|approval|"


def _graph(definition: Definition, graphs: Mapping[str, Definition], prefix: str) -> Iterator[str]:
    nodes = {step.name: f"{prefix}n{index}" for index, step in enumerate(definition.steps)}
    yield f"{prefix}begin((start))"
    for step in definition.steps:
        yield from _node(step, nodes[step.name], graphs)
    for step in definition.steps:
        node = nodes[step.name]
        yield from [f"{prefix}begin --> {node}"] if step.start else []
        yield from (f"{nodes[before]} --> {node}" for before in step.after)
        yield from (f"{node} -.-> {nodes[target]}" for target in step.goes_to)
        if step.on_error:
            yield f"{node} -.->|on error| {nodes[step.on_error]}"
        if step.undo:
            yield f"{node} -.-|undo| {node}_undo([{_text(step.undo)}])"


def _node(step: StepSpec, node: str, graphs: Mapping[str, Definition]) -> Iterator[str]:
    runs = step.graph or step.agent
    title = f"{step.name}: {runs + ' ' if runs else ''}for each item" if step.maps else step.name
    if step.graph:
        yield f"subgraph {node} [{_text(title)}]"
        yield from (f"    {line}" for line in _graph(graphs[step.graph], graphs, f"{node}_"))
        yield "end"
    else:
        yield f"{node}[[{_text(title)}]]" if step.agent else f"{node}[{_text(title)}]"


def _text(text: str) -> str:
    """Mermaid reads a label as HTML, and an undo may be named `<lambda>`."""
    return '"' + re.sub(r'["<>&#`\n]', lambda found: f"#{ord(found[0])};", text) + '"'
