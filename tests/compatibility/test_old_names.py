"""What could be imported from the released commit still can."""

import ast
import os
import subprocess
import sys
from importlib import import_module
from unittest.mock import patch

import pytest

from tests.support import ROOT
from threadline import types
from threadline.old_names import OLD_NAMES

# Helpers between two internal modules, which nothing has replaced one for one.
GONE = """
edges.models.wire:enforced_output edges.models.wire:short_id logic.programs.tool:type_hints
api.lookout:pause api.waiting:Watch api.waiting:check_refusal api.waiting:pauses edges.store.schema:is_current
edges.store.schema:migrate edges.store.schema:statements edges.temporal.plans:plan_text
edges.temporal.recorder:require web.waterfall:Scale edges.temporal.history:checkpoints edges.temporal.restore:extend
logic.engine.asks:sent_at web.lists:cards web.lists:Inbox
"""
WORKFLOW = """
from temporalio import workflow
from threadline import run_session
from threadline.logic.compare import Comparison
from threadline.logic.forks import ForkWarning
from threadline.logic.patterns.detectors import detector
from threadline.logic.replay.rerun import Replay
from threadline.types import Divergence, Finding, Row, SessionResult, SessionView

@workflow.defn
class Flow:
    @workflow.run
    async def run(self) -> SessionResult:
        return await run_session("id", "program")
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
    if name:
        assert getattr(module, name) is getattr(home, new) and name in module.__all__
    elif module is not home and not hasattr(module, "__path__"):
        kept = [name for name in vars(home) if name[0] != "_" and f"{old}:{name}" not in OLD_NAMES]
        assert kept and all(getattr(module, name) is getattr(home, name) for name in kept)


def test_every_way_of_importing_an_old_name_works_in_a_new_process():
    code = """
import threadline.api.verify
from threadline.api import compare
from threadline.api.patterns import *
from threadline.logic.patterns import findings
from threadline.logic.forks import *
from threadline.edges.devserver import DevServer
print(threadline.api.verify.verify.__name__, compare.compare.__name__, findings.Finding is Finding, ForkWarning)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert done.stdout == f"verify compare True {types.ForkWarning}\n", done.stderr


def test_patching_by_an_old_path_has_its_effect():
    with patch("threadline.api.verify.examine") as examine:
        assert import_module("threadline.diagnosis.verify").examine is examine


def test_a_sandboxed_workflow_imports_types_by_old_and_new_paths_with_no_plugin(tmp_path):
    (tmp_path / "flow.py").write_text(WORKFLOW)
    code = """
import asyncio, sys
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner
from temporalio.workflow import _Definition
from flow import Flow

async def load_as_a_worker_does():
    finders = len(sys.meta_path)
    SandboxedWorkflowRunner().prepare_workflow(_Definition.must_from_class(Flow))
    print(len(sys.meta_path) - finders)

asyncio.run(load_as_a_worker_does())
"""
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path, env=env)
    assert done.stdout == "0\n", done.stderr


def test_a_name_that_never_was_is_an_ordinary_error():
    with pytest.raises(ImportError, match="cannot import name 'nothing'"):
        from threadline.api.patterns import nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import_module("threadline.logic.patterns.nothing")
