"""The public interface as lines. A release may add lines, and may never lose one."""

import dataclasses
import inspect
from importlib import import_module

import typer
from pydantic import BaseModel

import threadline
import threadline.errors
import threadline.testing
import threadline.types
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
_DIAGNOSIS = """
diagnosis.compare.compare diagnosis.patterns.detector diagnosis.patterns.find_patterns diagnosis.patterns.group
diagnosis.replay.replay diagnosis.verify.verify
"""
_INTERNAL = {"bind", "changed", "followers", "names", "reach", "output_schema", "agents"}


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


async def lines():
    found = [*_command("threadline", typer.main.get_command(app))]
    errors = [
        name
        for name, value in vars(threadline.errors).items()
        if getattr(value, "__module__", "") == "threadline.errors"
    ]
    paths = [
        *threadline.__all__,
        *(f"testing.{name}" for name in threadline.testing.__all__),
        *(f"errors.{name}" for name in errors if name != "explain"),
        *_OTHERS.split(),
        *_DIAGNOSIS.split(),
    ]
    for path in paths:
        module, _, name = f"threadline.{path}".rpartition(".")
        found += _thing(f"threadline.{path}", getattr(import_module(module), name))
    found += [f"threadline.types has {name}" for name in threadline.types.__all__]
    for name, (payload, _) in SIGNALS.items():
        required = [key for key, field in payload.model_fields.items() if field.is_required()]
        found += [f"signal {name} requires ({', '.join(required)})"]
        found += [f"signal {name} takes {key}" for key in payload.model_fields]
    async with make_app(threadline.Client(), None, None) as guarded:
        found += [f"route {route.path}" for route in guarded._app.routes]
    return sorted(set(found))
