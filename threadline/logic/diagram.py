"""A program as a Mermaid flowchart."""

from threadline.journal.records import Definition


def mermaid(definition: Definition) -> str:
    """Nodes are numbered, since a step may be named `end` or `graph`, which Mermaid reserves."""
    lines = ["flowchart TD", "    begin((start))"]
    if definition.kind == "agent":
        lines += [f'    model["{definition.name}"]', "    begin --> model"]
        for index, tool in enumerate(definition.tools):
            gate = "" if tool.approval == "never" else "|approval|"
            lines += [f'    n{index}["{tool.name}"]', f"    model <-.->{gate} n{index}"]
        return "\n".join(lines)
    nodes = {step.name: f"n{index}" for index, step in enumerate(definition.steps)}
    for step in definition.steps:
        lines.append(f"    {nodes[step.name]}" + (f'[["{step.name}"]]' if step.agent else f'["{step.name}"]'))
    for step in definition.steps:
        node = nodes[step.name]
        lines += [f"    begin --> {node}"] if step.start else []
        lines += [f"    {nodes[before]} --> {node}" for before in step.after]
        lines += [f"    {node} -.-> {nodes[target]}" for target in step.goes_to]
    return "\n".join(lines)
