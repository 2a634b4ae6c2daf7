"""`threadline.types`, and the paths that users are told to import from."""

import ast
import inspect
import re
import subprocess
import sys
import typing
from importlib import import_module

import pytest
from pydantic import BaseModel
from temporalio.client import Client as Temporal

import threadline
import threadline.errors
import threadline.testing
from tests.support import ROOT
from threadline import types
from threadline.api.connection import Connection
from threadline.diagnosis.compare import compare
from threadline.diagnosis.patterns import detector, find_patterns, group
from threadline.diagnosis.replay import replay
from threadline.diagnosis.verify import verify
from threadline.edges.memory.stored import StoredMemory
from threadline.web import serving

PUBLIC_MODULE = (
    r"threadline(\.(types|errors|testing(\.conformance)?|stores|web|hosts\.importing"
    r"|diagnosis\.(patterns|verify|compare|replay)))?"
)
FACADES = [threadline, threadline.testing, types, threadline.diagnosis.patterns, threadline.diagnosis.replay]


def hints(function):
    public = {name: hint for name, hint in function.__annotations__.items() if not name.startswith("_")}
    known = {name: getattr(types, name) for name in types.__all__} | {"Temporal": Temporal} | function.__globals__
    return list(typing.get_type_hints(type("Hints", (), {"__annotations__": public}), known).values())


def parts(thing):
    if isinstance(thing, list):
        return thing
    if typing.get_origin(thing):
        return [typing.get_origin(thing), *typing.get_args(thing)]
    if not (getattr(thing, "__module__", None) or "").startswith("threadline") or thing is types.State:
        return []  # of a state, the docs promise only `values`
    if thing is Connection.__init__:
        return []  # only a client calls it
    if inspect.isfunction(thing):
        return hints(inspect.unwrap(thing))
    if not inspect.isclass(thing):
        return []
    if issubclass(thing, BaseModel):
        thing.model_rebuild()
        return [field.annotation for field in thing.model_fields.values()]
    members = (member for name, member in inspect.getmembers(thing) if name[0] != "_" or name == "__init__")
    return [getattr(member, "fget", member) for member in members]


def test_every_type_that_a_public_call_returns_takes_or_raises_is_in_types():
    reached = [getattr(module, name) for module in FACADES[:2] for name in module.__all__]
    reached += [compare, detector, find_patterns, group, replay, verify, serving, StoredMemory.uses]
    reached += [value for value in vars(threadline.errors).values() if inspect.isclass(value)]
    for thing in reached:
        reached += [part for part in parts(thing) if not any(part is known for known in reached)]
    ours = {thing for thing in reached if inspect.isclass(thing) and thing.__module__.startswith("threadline")}
    assert {types.SessionView, types.Finding, types.Usage, types.SpanEvent} <= ours
    # A session is made by `client.session`, and its first argument is that client.
    assert {thing.__name__ for thing in ours if getattr(types, thing.__name__, None) is not thing} == {"Connection"}


@pytest.mark.parametrize("module", FACADES, ids=lambda module: module.__name__)
def test_type_checkers_see_the_names_that_a_module_gives(module):
    guarded = next(node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.If))
    seen = {name.asname: getattr(import_module(line.module), name.name) for line in guarded.body for name in line.names}
    assert seen == {name: getattr(module, name) for name in module.__all__}
    assert dir(module) == module.__all__ and not hasattr(module, "nothing")


def test_a_type_comes_without_the_libraries_of_the_others():
    code = "import sys; from threadline.types import SessionView; print({'temporalio', 'openai'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_the_docs_and_the_example_application_import_only_from_public_modules():
    patterns = ("README.md", "docs/*.md", "workflows/*.py", "activities/*.py", "worker.py", "starter.py")
    text = "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    used = set(re.findall(r"(?:from|import) (threadline[\w.]*\w)", text))
    assert "threadline.types" in used and [name for name in used if not re.fullmatch(PUBLIC_MODULE, name)] == []
