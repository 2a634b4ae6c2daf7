"""The public interface as lines. A release may add lines, and may never lose one."""

import dataclasses
import inspect
import re
from functools import cached_property
from importlib import import_module
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

import threadline
import threadline.errors
import threadline.types
from tests.compatibility import http_interface
from tests.support import ROOT
from threadline.cli import app
from threadline.logic.engine.signals import SIGNALS
from threadline.web.app import make_app

# What the first release's docs import from elsewhere, and the types that its calls return, under their paths then.
_OTHERS = """
api.compare.compare api.patterns.detector api.patterns.find_patterns api.patterns.group api.patterns.Journal
api.patterns.Finding api.patterns.Group api.replay.replay api.stream.StreamEvent api.verify.verify
edges.temporal.child.SessionResult journal.records.OpenAsk journal.records.Usage logic.compare.Comparison
logic.forks.ForkWarning logic.programs.context.Memory logic.programs.context.MemoryItem logic.prompts.ModelInput
logic.spans.Span logic.views.Change logic.views.CheckpointView logic.views.SessionAsk logic.views.SessionView
web.serving
"""
_MODULES = """
threadline threadline.testing threadline.testing.conformance threadline.stores threadline.web threadline.hosts.importing
threadline.diagnosis.compare threadline.diagnosis.patterns threadline.diagnosis.replay threadline.diagnosis.verify
"""
_INTERNAL = {"bind", "changed", "followers", "names", "reach", "output_schema", "agents"}
# Users are given these, and never make one.
_GIVEN = "Context|Notice|Alert|ModelRequest|ImportReport|ThreadResult|Comparison|Item|Event|Group|Divergence|Replay"


def _function(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name[0] != "_" and p.name != "self"]
    required = [p.name for p in parameters if p.default is p.empty and not p.kind.name.startswith("VAR")]
    yield f"{'async ' if inspect.iscoroutinefunction(function) else ''}{name} requires ({', '.join(required)})"
    for position, parameter in enumerate(parameters):
        place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        yield f"{name} takes {parameter.name} {place}"


def _thing(name, thing):
    if not inspect.isclass(thing):
        yield from _function(name, thing)
    elif issubclass(thing, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-2])
    elif issubclass(thing, BaseModel):
        yield from (f"{name} has {field}" for field in thing.model_fields)
    else:
        yield from _function(name, thing.__init__)
        if dataclasses.is_dataclass(thing):
            yield from (f"{name} has {field.name}" for field in dataclasses.fields(thing) if field.name[0] != "_")
        for member, value in inspect.getmembers(thing):
            if member[0] != "_" and member not in _INTERNAL and inspect.isfunction(value):
                yield from _function(f"{name}.{member}", value)
            elif member[0] != "_" and isinstance(value, property):
                yield f"{name} has {member}"


def _command(name, command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield f"$ {name} requires ({', '.join(p.opts[0] for p in command.params if p.required)})"
    yield from (f"$ {name} takes {p.name} at {position}" for position, p in enumerate(arguments))
    yield from (f"$ {name} takes {flag}" for p in command.params if p not in arguments for flag in p.opts)
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {inner}", subcommand)


def _exported(path, thing):
    if not callable(thing) or get_origin(thing):
        yield f"{path} exists"
    elif path.endswith(".StoreConformance"):  # its tests may be renamed or merged
        yield f"{path} is a class"
    else:
        yield from _thing(path, thing)


def _type(path, thing):
    """What users read of it. They don't make these, so no constructor is kept."""
    if get_origin(thing) is Literal:
        yield from (f"{path} may be {choice}" for choice in get_args(thing))
    elif inspect.isclass(thing):
        if issubclass(thing, BaseModel):
            names = [*thing.model_fields]
        else:
            names = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        for name, value in inspect.getmembers_static(thing):
            if name[0] == "_" or name in _INTERNAL or hasattr(BaseModel, name) or not inspect.getdoc(value):
                continue
            if isinstance(value, property | cached_property):
                names.append(name)
            elif inspect.isfunction(value) and not issubclass(thing, BaseModel):
                yield from _function(f"{path}.{name}", value)
        yield from (f"{path} has {name}" for name in names if name[0] != "_")


def _internal():
    """A pattern for the lines about members that the API reference hides, and about constructors that aren't users'."""
    patterns = [rf"\.({_GIVEN}) (takes|requires) "]
    for page in (ROOT / "docs/reference").glob("*.md"):
        for path, options in re.findall(r"^::: (\S+)\n((?: .*\n)*)", page.read_text(), re.MULTILINE):
            hidden = [r"\w+"] if "members: false" in options else re.findall(r'"!\^\((.*?)\)\$"', options)
            patterns += [rf"{re.escape(path)}(\.| has )({names})\b" for names in hidden]
    return re.compile("|".join([*patterns, r"LocalClient(\.| has )(acting_for|verified)\b"]))


def public_lines():
    """What a release saves."""
    internal = _internal()
    return [line for line in _public_modules() if not internal.search(line)]


def _public_modules():
    found = [*_command("threadline", typer.main.get_command(app)), *http_interface.lines()]
    described = []
    for module in map(import_module, _MODULES.split()):
        for name in module.__all__:
            described.append(thing := getattr(module, name))
            found += _exported(f"{module.__name__}.{name}", thing)
    for name, value in vars(threadline.errors).items():
        if inspect.isclass(value) and value.__module__ == "threadline.errors":
            found += _thing(f"threadline.errors.{name}", value)
    for name in threadline.types.__all__:
        found.append(f"threadline.types has {name}")
        if (thing := getattr(threadline.types, name)) not in described:
            found += _type(f"threadline.types.{name}", thing)
    for name, (payload, _) in SIGNALS.items():
        required = [key for key, field in payload.model_fields.items() if field.is_required()]
        found += [f"signal {name} requires ({', '.join(required)})"]
        found += [f"signal {name} takes {key}" for key in payload.model_fields]
    return sorted(set(found))


async def lines():
    """Everything that any release may have saved."""
    found = _public_modules()
    for path in _OTHERS.split():
        module, _, name = f"threadline.{path}".rpartition(".")
        found += _thing(f"threadline.{path}", getattr(import_module(module), name))
    async with make_app(threadline.Client(), None, None) as guarded:
        found += [f"route {route.path}" for route in guarded._app.routes]
    return sorted(set(found))
