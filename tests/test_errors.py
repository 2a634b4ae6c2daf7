"""Which errors are public, and what is said when an extra is missing."""

import ast
import builtins
import inspect
import os
import re
import subprocess
import sys
import tomllib
from importlib import import_module

import pytest

from tests.support import ROOT
from threadline import errors, types
from threadline.edges.steps.failures import fault_of
from threadline.edges.steps.hosting import raised
from threadline.journal.records import Fault

SOURCES = {
    ".".join(path.relative_to(ROOT / "threadline").with_suffix("").parts): path.read_text()
    for path in (ROOT / "threadline").rglob("*.py")
}
PUBLIC = {
    name for name, value in vars(errors).items() if inspect.isclass(value) and value.__module__ == errors.__name__
}

# Errors that threadline catches itself. One that can get to a user's `except` belongs in `threadline.errors`.
INTERNAL = {
    "the exporter logs it": "edges.export.credentials:NoCredentials edges.export.redactor:_Failed "
    "edges.export.sender:Unavailable",
    "it becomes a public error": "edges.mcp_refusals:Refusal edges.memory.embeddings:_Miscounted "
    "edges.models.exchange:_Refusal edges.store.sql.postgres:_Stale edges.steps.hosting.link:Detached",
    "the worker tries again": "edges.steps.recorder:Unchecked edges.steps.recorder:NeedsOrigins "
    "edges.steps.recorder:Inherited edges.steps.recorder:_Overtaken",
    "it becomes a session's error or a refusal": "logic.engine.draft:Stop logic.engine.old_writes:Stranded "
    "logic.engine.watch:Abandoned logic.typed.exact:Unsavable logic.typed.fields:Misfit logic.typed.form:Refusal",
    "it is a hosted framework's own, or `Paused` on its way through one": "hosts.adk.level:_Halt "
    "hosts.langgraph.frames:Waiting hosts.langgraph.rejections:Rejected",
}


def exception_classes():
    """The bases of each, from the source, since importing every module would take every extra."""
    nodes = [(module, node) for module, text in SOURCES.items() for node in ast.walk(ast.parse(text))]
    classes = {
        f"{module}:{node.name}": {ast.unparse(base).rpartition(".")[2] for base in node.bases}
        for module, node in nodes
        if isinstance(node, ast.ClassDef) and node.bases
    }
    raised = {
        ast.unparse(getattr(node.exc, "func", node.exc))
        for _, node in nodes
        if isinstance(node, ast.Raise) and node.exc
    }
    known = {
        name for name, value in vars(builtins).items() if inspect.isclass(value) and issubclass(value, BaseException)
    }
    known |= {base for bases in classes.values() for base in bases if re.search("Error$|Exception$|Drained$", base)}
    return {
        place: classes[place]
        for place in descendants(classes, known) | {place for place in classes if place.partition(":")[2] in raised}
    }


def descendants(classes, names):
    found = {place for place, bases in classes.items() if bases & names}
    more = {place.partition(":")[2] for place in found} - names
    return descendants(classes, names | more) if more else found


def test_an_error_is_public_or_a_kind_of_a_public_one_or_never_leaves_threadline():
    classes = {place: bases for place, bases in exception_classes().items() if not place.startswith("errors:")}
    others = classes.keys() - descendants(classes, PUBLIC - {"ThreadlineError"})
    assert others == {place for places in INTERNAL.values() for place in places.split()}


def test_every_public_error_is_in_types_too():
    given = {name: getattr(types, name) for name in types.__all__}
    assert {
        name for name, value in given.items() if inspect.isclass(value) and issubclass(value, BaseException)
    } == PUBLIC
    assert [name for name in PUBLIC if given[name] is not getattr(errors, name)] == []


@pytest.mark.parametrize(
    "place",
    [
        "edges.embeddings:EmbeddingFailed",
        "edges.memory.embeddings:EmbeddingFailed",
        "edges.models:ModelFailure",
        "edges.models.faults:ModelFailure",
        "edges.store.cipher:WrongKey",
        "stores:Unexpected",
    ],
)
def test_an_error_is_still_found_where_programs_and_journals_name_it(place):
    module, name = place.split(":")
    assert getattr(import_module(f"threadline.{module}"), name) is getattr(errors, name)


CLIENT = "threadline.Client()"
NO_METADATA = (
    "from importlib import metadata; from threadline import host; "
    "metadata.version = lambda name: metadata.distribution('absent').version; "
    "host('x', type('Agent', (), {{'__module__': '{}.agents'}})())"
)
# For each extra: a package that it brings, the settings, and a call that needs it.
USES = {
    "postgres": ("psycopg_pool", {"THREADLINE_STORE": "postgresql://127.0.0.1:1/0"}, CLIENT),
    "mongodb": ("pymongo", {"THREADLINE_STORE": "mongodb://127.0.0.1:1/0"}, CLIENT),
    "redis": ("redis", {"THREADLINE_STORE": "redis://127.0.0.1:1/0"}, CLIENT),
    "encryption": ("cryptography", {"THREADLINE_ENCRYPTION_KEY": "A" * 43 + "="}, CLIENT),
    "search": ("numpy", {"THREADLINE_EMBEDDING_MODEL": "small"}, CLIENT),
    "mcp": ("mcp", {}, "import asyncio; asyncio.run(threadline.MCPServer('true').connect().__aenter__())"),
    "oidc": (
        "joserfc",
        {},
        "from threadline.web import Oidc, create_app; "
        "create_app(oidc=Oidc(issuer='http://127.0.0.1:1', client_id='page', cookie_secret='s' * 40))",
    ),
    "pytest": ("pytest", {}, "import threadline.testing.conformance"),
    "langgraph": ("langgraph", {}, NO_METADATA.format("langgraph")),
    "openai-agents": ("agents", {}, NO_METADATA.format("agents")),
    "adk": ("google.adk", {}, NO_METADATA.format("google.adk")),
}
TESTED_WITH_THEIR_FEATURES = {"ag-ui", "providers", "langgraph-savers"}


@pytest.mark.parametrize("extra", USES)
def test_a_missing_extra_is_named_with_the_way_to_install_it(extra, tmp_path):
    package, settings, call = USES[extra]
    code = f"import sys; sys.modules[{package!r}] = None; import threadline; {call}"
    env = os.environ | {"THREADLINE_STORE": f"sqlite:{tmp_path / 'store.db'}"} | settings
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    advice = f'Install threadline again with it, in its clone: pip install ".[{extra}]"'
    assert done.stderr.endswith(f' needs threadline\'s "{extra}" extra. {advice}\n')


def test_every_extra_for_users_has_its_message_tested():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras.keys() - {"dev", "bench", "docs"} == USES.keys() | TESTED_WITH_THEIR_FEATURES


def test_one_function_says_how_to_install():
    assert [module for module, text in SOURCES.items() if "pip install" in text] == ["errors"]


def test_a_model_failure_that_is_raised_again_from_its_record_keeps_its_message():
    recorded = raised.as_fault(errors.ModelFailure(Fault(type="refused", message="No key is set.")), False, False)
    assert fault_of(raised.again(recorded.raised)).message == "No key is set."
