"""What can be told of a graph without running it: its tools, its model, and its nodes and edges."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool
from langgraph.constants import END, START
from langgraph.pregel import Pregel
from langgraph.pregel._utils import get_function_nonlocals
from pydantic import BaseModel, PydanticUserError

from threadline.hosts.langgraph.messages import shown
from threadline.hosts.langgraph.state import AnyGraph
from threadline.journal.records import StepSpec
from threadline.logic.programs.adapter import FoundTool

_MAX_DEPTH = 16  # of references, from a node
_MAX_ITEMS = 2000  # a longer collection is data
_FRAMEWORKS = ("langchain", "langgraph", "deepagents")


class Contents:
    """What a graph's nodes refer to, through subgraphs, closures, globals and attributes."""

    def __init__(self, graph: AnyGraph) -> None:
        self._tools: dict[str, list[BaseTool]] = defaultdict(list)
        models, instructions = set(), set()
        for found in _reachable(graph):
            if issubclass(type(found), BaseTool):
                self._tools[found.name].append(found)
            elif issubclass(type(found), BaseChatModel):
                models.add(found._get_ls_params().get("ls_model_name"))
            elif type(found) is FunctionType and found.__module__ == "langchain.agents.factory":
                prompt = _closure(found).get("system_message")
                instructions |= {str(prompt.text)} if isinstance(prompt, SystemMessage) else set()
        self.model = models.pop() if len(models) == 1 else None
        self.instructions = instructions.pop() if len(instructions) == 1 else None
        self.tools = {name: alike[0] for name, alike in sorted(self._tools.items())}

    def found_tools(self) -> list[FoundTool]:
        found = []
        for name, tool in self.tools.items():
            schema, alike = _schema(tool), self._tools[name]
            is_one = all(_schema(other) == schema for other in alike)  # two agents may each have a "search"
            validate = partial(_validate, tool.tool_call_schema) if is_one and _has_model(tool) else None
            found.append(FoundTool(name, tool.description, schema, validate, all(map(_is_graph, alike))))
        return found


def _has_model(tool: BaseTool) -> bool:
    model = tool.tool_call_schema
    return bool(tool.args_schema) and isinstance(model, type) and issubclass(model, BaseModel)


def _schema(tool: BaseTool) -> dict[str, Any]:
    model: Any = tool.tool_call_schema
    try:
        form = model if isinstance(model, dict) else getattr(model, "model_json_schema", model.schema)()
    except (PydanticUserError, ValueError):  # an argument that only code can pass
        return {}
    return dict(shown(form))


def _validate(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    return dict(model.model_validate(arguments))


def _is_graph(tool: BaseTool) -> bool:
    """Whether `as_tool` made it. A function that calls a graph may do anything else too."""
    function = getattr(tool, "func", None)
    if isinstance(function, MethodType):
        return isinstance(function.__self__, Pregel)
    is_made = isinstance(function, FunctionType) and function.__module__ == "langchain_core.tools.convert"
    return is_made and any(isinstance(value, Pregel) for value in _closure(function).values())


def _closure(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found


def _reachable(graph: AnyGraph) -> Iterator[Any]:
    """Through the frameworks' objects and the application's. Those of other libraries lead to the whole process."""
    seen: dict[int, Any] = {id(graph): graph}
    installed: set[str] = set()  # the packages that a node, a tool or a middleware comes from
    queue: deque[tuple[Any, int]] = deque([(graph, 0)])
    while queue:
        value, depth = queue.popleft()
        yield value
        kind = type(value)
        depth = 0 if issubclass(kind, Pregel) else depth + 1
        package = _package(value)
        references: Iterable[Any] = ()
        with suppress(Exception):  # a proxy or a property may raise anything
            references = _references(value, package in installed or _is_loose(package)) if depth < _MAX_DEPTH else ()
        for inner in references:
            if id(inner) not in seen and not issubclass(type(inner), str | int | float | type | ModuleType):
                seen[id(inner)] = inner
                queue.append((inner, depth))
                is_code = type(inner) in (FunctionType, MethodType) and package.startswith(_FRAMEWORKS)
                if is_code and not _package(inner).startswith((*_FRAMEWORKS, "threadline", "pydantic")):
                    installed |= {_package(inner)} - sys.stdlib_module_names


def _references(value: Any, is_applications: bool) -> Iterable[Any]:
    if isinstance(value, Pregel):
        branches = getattr(getattr(value, "builder", None), "branches", {}).values()
        return [*(node.bound for node in value.nodes.values()), *(b.path for own in branches for b in own.values())]
    if isinstance(value, dict | list | tuple | set | frozenset):
        return list(value.values() if isinstance(value, dict) else value) if len(value) <= _MAX_ITEMS else ()
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, FunctionType):
        named = get_function_nonlocals(value) if is_applications else []
        return [*_closure(value).values(), *named, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, BaseChatModel):
        return ()
    if is_applications:
        return [*getattr(value, "__dict__", {}).values(), *vars(type(value)).values()]
    if any(kind.__module__.startswith(_FRAMEWORKS) for kind in type(value).__mro__):
        return list(getattr(value, "__dict__", {}).values())
    return ()


def _package(value: Any) -> str:
    module = value.__module__ if type(value) in (FunctionType, MethodType) else type(value).__module__
    return str(module).partition(".")[0]


def _is_loose(package: str) -> bool:
    """Whether its code is neither Python's nor installed."""
    if package != "__main__" and (package in sys.stdlib_module_names or package == "threadline"):
        return False
    module = sys.modules.get(package)
    place = str(getattr(module, "__file__", None) or getattr(module, "__path__", ""))
    return "site-packages" not in place and "dist-packages" not in place


def steps(graph: AnyGraph) -> list[StepSpec]:
    builder = getattr(graph, "builder", None)
    if builder is None:
        return [StepSpec(name=name, start=True) for name in graph.nodes]
    after: dict[str, set[str]] = defaultdict(set)
    goes_to: dict[str, set[str]] = defaultdict(set)
    for source, target in builder.edges:
        goes_to[source].add(target)
    for sources, target in builder.waiting_edges:
        after[target].update(sources)
    for source, branches in builder.branches.items():
        goes_to[source].update(target for branch in branches.values() for target in (branch.ends or {}).values())
    for name, node in builder.nodes.items():
        goes_to[name].update(node.ends or ())
    return [
        StepSpec(
            name=name,
            after=sorted(after[name] - {START}),
            goes_to=sorted(goes_to[name] - {END}),
            start=name in goes_to[START],
        )
        for name in builder.nodes
    ]
