"""What could be imported from the released commit still can."""

import ast
import subprocess
import sys
from importlib import import_module

import pytest

from threadline import types
from threadline.old_names import OLD_NAMES

# Helpers between two internal modules, which nothing has replaced one for one.
GONE = """
api.lookout:pause api.waiting:Watch api.waiting:check_refusal api.waiting:pauses edges.store.schema:is_current
edges.store.schema:migrate edges.store.schema:statements edges.temporal.plans:plan_text
edges.temporal.recorder:require web.waterfall:Scale
"""


def test_every_released_module_still_has_its_functions_and_classes(released):
    missing = []
    for path in sorted((released / "threadline").rglob("*.py")):
        parts = path.relative_to(released).with_suffix("").parts
        if "template" in parts or "__main__" in parts:
            continue
        name = ".".join(parts).removesuffix(".__init__")
        defined = [node.name for node in ast.parse(path.read_text()).body if hasattr(node, "decorator_list")]
        module = import_module(name)
        missing += [f"{name[11:]}:{item}" for item in defined if item[0] != "_" and not hasattr(module, item)]
    assert sorted(missing) == sorted(GONE.split())


@pytest.mark.parametrize("old", OLD_NAMES)
def test_an_old_name_is_the_very_thing_that_the_new_one_is(old):
    (module, _, name), (home, _, new) = old.partition(":"), OLD_NAMES[old].partition(":")
    module, home = import_module(f"threadline.{module}"), import_module(f"threadline.{home}")
    names = {name: new} if name else {n: n for n in module.__all__ if f"{old}:{n}" not in OLD_NAMES}
    assert names and all(getattr(module, before) is getattr(home, after) for before, after in names.items())


def test_every_way_of_importing_an_old_name_works_in_a_new_process():
    code = """
import threadline.api.verify
from threadline.api import compare
from threadline.api.patterns import *
from threadline.logic.patterns import findings
from threadline.logic.forks import ForkWarning
from threadline.edges.devserver import DevServer
print(threadline.api.verify.verify.__name__, compare.compare.__name__, findings.Finding is Finding, ForkWarning)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert done.stdout == f"verify compare True {types.ForkWarning}\n", done.stderr


def test_a_name_that_never_was_is_an_ordinary_error():
    with pytest.raises(ImportError, match="cannot import name 'nothing'"):
        from threadline.api.patterns import nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import_module("threadline.logic.patterns.nothing")
