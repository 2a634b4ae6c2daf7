"""A write that was made under one state model, and is merged under another."""

import operator
import uuid
from decimal import Decimal
from typing import Annotated
from unittest.mock import ANY

import pytest
from pydantic import BaseModel, create_model, model_validator

from tests.engine.driver import Ending
from tests.logic.deploys import Deploys
from threadline import Ask
from threadline.journal.entries import Finished

LOG, SUM = Annotated[list[str], operator.add], Annotated[int, operator.add]


def model(**fields):
    return create_model("State", **fields)


def converts(old, new, convert=lambda value: value):
    def migrate(state):
        if old in state:
            state[new] = convert(state.pop(old))

    return migrate


def retypes(name, kind, convert):
    return lambda state: state | {name: convert(state[name])} if isinstance(state[name], kind) else state


def sets_default(state):
    state.setdefault("blocked", state.pop("hold", False))


def joins_lists(state):
    state["log"] = state.get("log", []) + state.pop("notes", [])


def renames_nested(state):
    if "mail" in state["user"]:
        state["user"]["email"] = state["user"].pop("mail")


def gives_ids(state):
    if "notes" in state:
        state["items"] = [{"id": uuid.uuid4().hex, "text": text} for text in state.pop("notes")]


def longest(a, b):
    return max(a, b, key=len)


def user(key):
    inner = create_model("User", **{key: (str, "")})
    return model(user=(inner, inner()))


HOLD, BLOCKED = model(hold=(bool, False)), model(blocked=(bool, False))
DOLLARS, CENTS = model(dollars=(SUM, 5)), model(cents=(SUM, 0))
TO_CENTS = converts("dollars", "cents", lambda dollars: dollars * 100)
TO_LIST = retypes("tags", str, lambda tags: tags.split(","))
MONEY = Annotated[Decimal, operator.add]

# The old model, the new one, its migration, an old update, and the state after it
CASES = {
    "setdefault": (HOLD, BLOCKED, sets_default, {"hold": True}, {"blocked": True}),
    "units": (DOLLARS, CENTS, TO_CENTS, {"dollars": 6}, {"cents": 1100}),
    "the value it holds": (DOLLARS, CENTS, TO_CENTS, {"dollars": 5}, {"cents": 1000}),
    "joined": (model(notes=(LOG, ["a"])), model(log=(LOG, [])), joins_lists, {"notes": ["b"]}, {"log": ["a", "b"]}),
    "retyped": (model(tags=(str, "a")), model(tags=(list[str], [])), TO_LIST, {"tags": "x,y"}, {"tags": ["x", "y"]}),
    "retyped units": (
        *(model(price=(float, 5.0)), model(price=(int, 0)), retypes("price", float, lambda p: round(p * 100))),
        *({"price": 12}, {"price": 1200}),
    ),
    "nested": (user("mail"), user("email"), renames_nested, {"user": {"mail": "n"}}, {"user": {"email": "n"}}),
    "own reducer": (
        *(model(a=(Annotated[str, longest], "long")), model(b=(Annotated[str, longest], "")), converts("a", "b")),
        *({"a": "x"}, {"b": "long"}),
    ),
    "decimal": (
        *(model(a=(MONEY, Decimal("1.5"))), model(b=(MONEY, Decimal(0))), converts("a", "b")),
        *({"a": "2"}, {"b": "3.5"}),
    ),
    "text for a bool": (HOLD, BLOCKED, converts("hold", "blocked", operator.not_), {"hold": "no"}, {"blocked": True}),
    "text for a number": (DOLLARS, CENTS, TO_CENTS, {"dollars": "6"}, {"cents": 1100}),
}
NEW_RULES = {
    "named": (
        *(model(a=(Annotated[str, lambda a, b: max(a, b, key=len)], "long")), model(a=(Annotated[str, longest], ""))),
        *(None, {"a": "x"}, {"a": "long"}),
    ),
    "added": (model(log=(list[str], ["a"])), model(log=(LOG, [])), None, {"log": ["a", "b"]}, {"log": ["a", "b"]}),
    "removed": (model(log=(LOG, ["a"])), model(log=(list[str], [])), None, {"log": ["b"]}, {"log": ["a", "b"]}),
}


def started(old, format=2):
    """Format 1 gives the first release's spelling."""
    app = Deploys()
    app.session.world.format = format
    app.deploy(old).send("start")
    return app


def upgraded(app, new, migrate):
    app.session.world.format = 2
    return app.deploy(new, migrate)


@pytest.mark.parametrize("how", ["update", "answer"])
@pytest.mark.parametrize(("case", "format"), [*((c, f) for c in CASES for f in (1, 2)), *((c, 2) for c in NEW_RULES)])
def test_an_old_write_gives_what_it_would_have_given_before_the_migration(case, format, how):
    old, new, migrate, update, expected = (CASES | NEW_RULES)[case]
    app, ((name, value),) = started(old, format), update.items()
    app.step("a", update if how == "update" else Ask("?", into=name))
    upgraded(app, new, migrate).step("b")
    if how == "answer":
        assert app.send("answer", ask="a1", value=value) is None
    assert app.finish() == expected and not app.session.state.snapshots


@pytest.mark.parametrize("case", CASES | NEW_RULES)
def test_so_does_one_whose_result_the_next_deploy_records(case):
    old, new, migrate, update, expected = (CASES | NEW_RULES)[case]
    app = started(old)
    app.step_across_a_deploy("a", update, new, migrate)
    assert app.finish() == expected
    assert [entry.fields is not None for entry in app.entries("finished")] == [True, False, False]


@pytest.mark.parametrize(
    ("new", "migrate", "update", "expected"),
    [
        (model(log=(LOG, ["a"])), converts("notes", "log"), {"notes": ["b"]}, {"log": ["a", "b"]}),
        (BLOCKED, lambda state: {"blocked": state["blocked"]}, {"gone": 1}, {"blocked": False}),
        (BLOCKED, sets_default, {"hold": True}, None),
        (CENTS, TO_CENTS, {"dollars": 1}, None),
    ],
)
def test_a_write_to_a_field_that_the_state_never_had_is_moved_or_fails(new, migrate, update, expected):
    """As in a replay, or where release 1.0 ran the step."""
    app = Deploys().deploy(new, migrate)
    app.send("start")
    app.session._end(Ending(app.session.attempts[0]), Finished, value=update)
    app.step("b")
    if expected:
        assert app.finish() == expected
    else:
        assert f'An `edit` of "{next(iter(new.model_fields))}"' in app.session.view.error


def test_old_and_new_writes_merge_in_one_round():
    app = started(DOLLARS)
    app.step("b", {"dollars": 1})
    app.deploy(CENTS, TO_CENTS).step("a", {"cents": 7})
    assert app.finish() == {"cents": 607}


def test_an_old_write_outlives_two_deploys():
    app = started(DOLLARS)
    app.step("a", Ask("?", into="dollars", update={"dollars": 1}))
    app.deploy(CENTS, TO_CENTS).step("b")
    app.deploy(model(cents=(SUM, 0), more=(int, 0)), TO_CENTS).send("answer", ask="a1", value=2)
    assert app.finish() == {"cents": 800, "more": 0}


def test_an_old_answer_builds_on_the_old_writes_before_it():
    def migrate(state):
        if "price" in state:
            state["total"] = state.pop("price") * state.pop("count") + state.pop("fee")

    app = started(model(price=(int, 0), count=(int, 0), fee=(int, 0)))
    app.step("a", Ask("?", into="count", update={"price": 5}))
    app.step_across_a_deploy("b", Ask("?", into="fee"), model(total=(int, 0)), migrate)
    app.send("answer", ask="a1", value=2)
    app.send("answer", ask="a2", value=1)
    assert app.finish() == {"total": 11}


def test_a_migration_that_makes_ids_is_no_obstacle():
    app = started(model(notes=(LOG, ["a"]), name=(str, "")))
    app.step("a", {"name": "a"})
    app.deploy(model(items=(list[dict[str, str]], []), name=(str, "")), gives_ids).step("b")
    assert app.finish()["name"] == "a"
    assert [change.writer for change in app.entries("changed") if change.field == "items"] == ["migration"]


def asked(old, new, migrate, into, edit):
    app = started(old)
    app.step("a", Ask("?", into=into))
    app.step("b")
    assert app.deploy(new, migrate).send("edit", set=edit) is None
    return app


@pytest.mark.parametrize(
    ("old", "new", "migrate", "into", "edit", "answer", "expected"),
    [
        (DOLLARS, CENTS, TO_CENTS, "dollars", {"cents": 1}, 2, {"cents": 201}),
        (HOLD, BLOCKED, sets_default, "hold", {"blocked": True}, False, {"blocked": False}),
        (
            HOLD,
            BLOCKED,
            converts("hold", "blocked", operator.not_),
            "hold",
            {"blocked": False},
            False,
            {"blocked": True},
        ),
    ],
)
def test_an_answer_comes_after_an_edit_that_was_made_since(old, new, migrate, into, edit, answer, expected):
    app = asked(old, new, migrate, into, edit)
    app.send("answer", ask="a1", value=answer)
    assert app.finish() == expected


def test_an_answer_that_does_not_fit_is_refused():
    app = asked(HOLD, BLOCKED, sets_default, "hold", {"blocked": False})
    assert "can't go in" in app.send("answer", ask="a1", value="perhaps")


def test_an_answer_that_would_undo_an_edit_fails_by_name_until_another():
    def migrate(state):
        if "first" in state:
            state["name"] = f"{state.pop('first')} {state.pop('last')}"

    app = asked(model(first=(str, "a"), last=(str, "b")), model(name=(str, "")), migrate, "first", {"name": "a c"})
    app.send("answer", ask="a1", value="z")
    assert 'An `edit` of "name" replaces the write' in app.session.view.error
    app.send("edit", set={"name": "z c"})
    app.send("resume")
    assert app.finish() == {"name": "z c"}


@pytest.mark.parametrize(
    ("old", "update"), [((Annotated[str, longest], "1"), "22"), ((MONEY, Decimal(1)), "2"), ((str, "1"), "words")]
)
def test_an_update_with_no_certain_meaning_fails_by_name_until_its_field_is_edited(old, update):
    app = started(model(size=old, name=(str, "")))
    app.step("a", {"size": update, "name": "a"})
    app.deploy(model(size=(int, 0), name=(str, ""))).step("b")
    for edit in ({"name": "edited"}, {"size": 1}):
        assert 'An `edit` of "size" replaces the write' in app.session.view.error
        app.send("edit", set=edit)
        app.send("resume")
    assert app.finish() == {"size": 1, "name": "a"}


def test_a_reducer_that_is_deployed_for_two_writes_of_one_field_merges_them():
    app = started(model(log=(list[str], [])))
    app.step("a", {"log": ["a"]})
    app.step("b", {"log": ["b"]})
    assert "both wrote" in app.session.view.error
    app.deploy(model(log=(LOG, []))).send("resume")
    assert app.finish() == {"log": ["a", "b"]}


class Paired(BaseModel):
    items: LOG = []
    scores: Annotated[list[int], operator.add] = []

    @model_validator(mode="after")
    def has_a_score_for_each(self):
        assert len(self.items) == len(self.scores)
        return self


@pytest.mark.parametrize("format", [1, 2])
def test_fields_that_a_deploy_leaves_alone_are_checked_together(format):
    app = started(Paired, format)
    app.step("a", {"items": ["a"], "scores": [1]})
    upgraded(app, create_model("Grown", __base__=Paired, more=(int, 0)), None).step("b")
    assert app.finish() == {"items": ["a"], "scores": [1], "more": 0}


def test_an_old_item_keeps_its_own_default_and_others_keep_the_ids_that_they_were_given():
    def migrate(state):
        for line in state["lines"]:
            line.setdefault("id", uuid.uuid4().hex)
            line.setdefault("count", line.pop("quantity", 0))

    def lines(**fields):
        return model(lines=(Annotated[list[create_model("Line", **fields)], operator.add], [{}]))

    app = started(lines(quantity=(int, 1)))
    app.step("a", {"lines": [{}]})
    app.deploy(lines(id=(str, ""), count=(int, 0)), migrate).session.advance()
    (first,) = app.session.values["lines"]
    app.step("b")
    assert app.finish()["lines"] == [first, {"id": ANY, "count": 1}]


@pytest.mark.parametrize(("kind", "first", "write", "expected"), [(bool, False, True, True), (SUM, 5, 6, 11)])
def test_a_write_outlives_the_rollback_of_its_fields_rename(kind, first, write, expected):
    old, new = model(a=(kind, first)), model(b=(kind, first))
    app = started(new)
    app.step("a", {"b": write})
    app.deploy(old).step("b")
    assert app.deploy(new, converts("a", "b")).finish() == {"b": expected}


def test_a_nested_write_outlives_the_rollback_of_its_keys_rename():
    app = started(user("email"))
    app.step("a", {"user": {"email": "n"}})
    app.deploy(user("mail")).step("b")
    assert app.deploy(user("email"), renames_nested).finish() == {"user": {"email": "n"}}


def test_an_answer_outlives_a_deploy_its_rollback_and_the_deploy_again():
    def splits(state):
        if "name" in state:
            state["first"], _, state["last"] = state.pop("name").partition(" ")

    old, new = model(name=(str, "")), model(first=(str, ""), last=(str, ""))
    app = Deploys().deploy(old)
    app.send("start", input={"name": "a b"})
    app.step("a", Ask("?", into="name"))
    app.deploy(new, splits).step("b")
    app.deploy(old).session.advance()
    app.deploy(new, splits).send("answer", ask="a1", value="x")
    assert app.finish() == {"first": "x", "last": ""}


def test_a_write_from_the_first_release_is_not_added_by_the_rule_of_another_type():
    app = started(model(score=(int, 3)), format=1)
    app.step("a", {"score": 4})
    new = model(scores=(Annotated[list[int], operator.add], []))
    upgraded(app, new, converts("score", "scores", lambda score: [score])).step("b")
    assert 'An `edit` of "scores" replaces the write' in app.session.view.error
