"""A definition changes with every part of the state model, and not with an upgrade of threadline."""

import enum
import operator
from dataclasses import make_dataclass
from typing import Annotated

import pytest
from pydantic import create_model
from typing_extensions import TypedDict

from tests.logic.deploys import Deploys
from threadline import Ask

LOG = Annotated[list[str], operator.add]


@pytest.mark.parametrize(
    ("before", "after", "value"),
    [
        (*(make_dataclass("User", [(key, str, "")]) for key in ("mail", "email")), {}),
        (*(TypedDict("User", {key: str}, total=False) for key in ("mail", "email")), {}),
        (enum.Enum("Stage", {"open": "open"}), enum.Enum("Stage", {"open": "open", "held": "held"}), "open"),
        (list[str], LOG, []),
        (LOG, list[str], []),
        (Annotated[int, max], Annotated[int, min], 0),
    ],
)
def test_a_change_inside_a_field_is_a_new_version_and_runs_the_migration(before, after, value):
    app, calls = Deploys(), []
    app.deploy(create_model("State", field=(before, ...))).run({"field": value})
    app.deploy(create_model("State", field=(after, ...)), calls.append).run()
    assert calls and len({entry.version for entry in app.entries("defined")}) == 2


def test_the_first_releases_spelling_stays_while_it_is_live_and_then_changes_with_no_migration():
    app, calls = Deploys(), []
    model = create_model("State", log=(LOG, []), user=(make_dataclass("User", [("mail", str)]) | None, None))
    app.session.world.format = 1
    app.deploy(model, calls.append).run()
    app.send("start")
    app.step("a", Ask("?", into="log", update={"log": ["a"]}))
    (defined,), (migrated,) = app.entries("defined"), app.entries("migrated")
    assert defined.definition.fields == migrated.fields == {"log": "list[str]", "user": "User | None"}

    app.session.world.format = 2
    app.step("b")
    assert app.session.state.answer_type(app.session.state.asks["a1"]) == "list[str]"
    app.send("answer", ask="a1", value="answer")
    assert app.finish()["log"] == ["a", "answer"]
    full = {"log": "list[str] (reducer operator.add)", "user": "User(mail: str) | None (replaced)"}
    assert [entry.fields for entry in app.entries("migrated")[1:]] == [full]
    assert not calls and app.session.state.format == 1
