import ast

import pytest

from tests.support import ROOT

LAYERS = {"errors": 0, "journal": 1, "logic": 2, "edges": 3, "api": 4, "web": 5, "testing": 5, "cli": 6}
MODULES = sorted(path for path in (ROOT / "threadline").rglob("*.py") if not path.match("threadline/__*__.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(path):
    return LAYERS[path.relative_to(ROOT / "threadline").parts[0].removesuffix(".py")]


def test_imports_go_one_way():
    upward = [
        (str(path.relative_to(ROOT)), name)
        for path in MODULES
        for name in imports(path)
        # A name from the top-level package counts as the `api` layer.
        if name.startswith("threadline.") and LAYERS.get(name.split(".")[1], LAYERS["api"]) > layer(path)
    ]
    assert upward == []


@pytest.mark.parametrize("library", ["temporalio", "openai", "opentelemetry", "sqlite3", "psycopg", "socket"])
def test_the_pure_layers_do_no_io(library):
    pure = [path for path in MODULES if layer(path) <= LAYERS["logic"]]
    assert [path for path in pure if any(name.split(".")[0] == library for name in imports(path))] == []


def test_the_workflow_imports_only_its_messages():
    ours = [name for name in imports(ROOT / "threadline/edges/temporal/workflow.py") if name.startswith("threadline")]
    assert ours == ["threadline.edges.steps.messages"]
