import ast
import re
from typing import get_args

from tests.support import ROOT
from threadline.edges.steps.messages import STEP_ACTIVITIES
from threadline.journal.kinds import TRAITS, StepKind


def test_every_kind_of_step_has_traits_of_its_own():
    assert list(TRAITS) == list(get_args(StepKind))
    assert len(set(TRAITS.values())) == len(TRAITS)


def test_the_activities_that_running_workflows_name_stay():
    assert {f"threadline.{kind}" for kind in ("model", "summary", "tool", "graph", "notify")} <= set(STEP_ACTIVITIES)


OTHER_KINDS = {
    "agent",
    "graph",
    "map",
    "item",
    "undo",
}  # of programs, the page's places and transcripts' lines


def asks_for_a_kind_by_name(node):
    if isinstance(node, ast.Compare):
        subject, choices = node.left, node.comparators
    elif isinstance(node, ast.Match):
        subject, choices = node.subject, [case.pattern for case in node.cases]
    else:
        return False
    named = {part.value for choice in choices for part in ast.walk(choice) if isinstance(part, ast.Constant)}
    if re.search(r"(step|planned|steps\[.*\])\)?\.kind$", text := ast.unparse(subject)):
        return bool(named)
    return text.endswith(".kind") and bool(named & TRAITS.keys() - OTHER_KINDS)


def test_code_asks_for_a_trait_and_never_for_a_kind_by_name():
    assert asks_for_a_kind_by_name(ast.parse('step.kind == "graph"', mode="eval").body)
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in (ROOT / "threadline").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if asks_for_a_kind_by_name(node)
    ]
    assert found == []
