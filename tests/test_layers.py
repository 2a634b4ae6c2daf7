"""How the source is laid out: what may import what."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions

import pytest

from tests.support import ROOT

LAYERS = {
    "lazy": 0,
    "old_names": 0,
    "credentials": 0,
    "errors": 0,
    "journal": 1,
    "logic": 2,
    "edges": 3,
    "stores": 4,
    "hosts": 4,
    "api": 4,
    "diagnosis": 5,
    "testing": 5,
    "web": 6,
    "types": 6,
    "cli": 7,
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "threadline").rglob("*.py"))
}
INNER = [name for name in MODULES if name not in ("threadline", "threadline.__main__")]


def imports(module):
    """Those inside functions and for type checkers too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in MODULES else node.module


def ours(module):
    return {name for name in imports(module) if name.split(".")[0] == "threadline"}


def uses(module, library):
    return any(name.split(".")[0] == library for name in imports(module))


def layer(module):
    """A name from the top-level package counts as the `api` layer."""
    return LAYERS[[*module.split("."), "api"][1]]


def test_imports_go_one_way():
    assert [(module, name) for module in INNER for name in ours(module) if layer(name) > layer(module)] == []


def test_nothing_imports_an_old_name():
    assert [(module, name) for module in MODULES for name in ours(module) if name not in MODULES] == []


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter({module: ours(module) for module in MODULES}).static_order())) == len(MODULES)


def test_no_folders_of_the_edges_import_each_other():
    graph = {}
    for module in INNER:
        if module.startswith("threadline.edges."):
            folder = module.split(".")[2]
            inside = {name.split(".")[2] for name in ours(module) if name.startswith("threadline.edges.")}
            graph.setdefault(folder, set()).update(inside - {folder})
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("store") < order.index("memory") < order.index("steps") < order.index("temporal")


@pytest.mark.parametrize("library", ["temporalio", "openai", "opentelemetry", "sqlite3", "psycopg", "socket"])
def test_the_pure_layers_do_no_io(library):
    assert [module for module in INNER if layer(module) <= LAYERS["logic"] and uses(module, library)] == []


def test_only_what_touches_temporal_is_in_its_folder():
    assert [name for name in INNER if ".edges.temporal." in name and not uses(name, "temporalio")] == []
    apart = re.compile(r"\.edges\.(steps|memory|store|models|export)\b")
    assert [name for name in INNER if apart.search(name) and uses(name, "temporalio")] == []


def test_the_workflow_imports_only_its_messages():
    parts = {f"threadline.edges.temporal.{name}" for name in ("workflow", "starts", "calls", "facts")}
    assert set().union(*map(ours, parts)) - parts == {"threadline.edges.steps.messages"}


def test_every_library_that_is_imported_is_declared():
    def normal(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [needs for extra, needs in project["optional-dependencies"].items() if extra not in ("dev", "bench")]
    declared = {normal(need) for needs in (project["dependencies"], *extras) for need in needs}
    # Several distributions share these two names, so the longest prefix decides.
    providers = {name: set(map(normal, found)) for name, found in packages_distributions().items()} | {
        "google": set(),
        "google.adk": {"google-adk"},
        "google.genai": {"google-genai"},
        "google.protobuf": {"protobuf"},
        "google.rpc": {"googleapis-common-protos"},
        "opentelemetry": {"opentelemetry-api"},
        "opentelemetry.proto": {"opentelemetry-proto"},
        "opentelemetry.sdk": {"opentelemetry-sdk"},
    }
    missing = {
        name
        for module in MODULES
        for name in imports(module)
        if (parts := name.split("."))[0] not in {"threadline", *sys.stdlib_module_names}
        and not providers.get(".".join(parts[:2]), providers.get(parts[0], set())) & declared
    }
    assert missing == set()


def test_no_sql_and_no_driver_of_the_stores_is_outside_its_own_folder():
    """`hosts` reads other frameworks' databases."""
    others = [name for name in INNER if not name.startswith("threadline.hosts.")]
    with_sql = [name for name in others if re.search(r"SELECT |INSERT INTO|\.transaction\(", MODULES[name].read_text())]
    assert [name for name in with_sql if ".store.sql." not in name] == []
    homes = {"sqlite3": "sql", "psycopg": "sql", "pymongo": "mongodb", "redis": "redis"}
    used = {(name, library.split(".")[0]) for name in others for library in imports(name)}
    assert [name for name, library in used if library in homes and f".store.{homes[library]}." not in name] == []
