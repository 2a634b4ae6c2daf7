"""What today's model lacks is kept and hidden, through a rollback or the removal of a field."""

import copy
import operator
import uuid
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator
from typing_extensions import TypedDict

from tests.engine.driver import readers
from tests.logic.deploys import Deploys
from threadline import Ask


@pytest.fixture
def app():
    return Deploys()


class Old(BaseModel):
    name: str = ""


class New(Old):
    blocked: bool = False
    notes: Annotated[list[str], operator.add] = []


def grown(model):
    """Any change of fields runs the migration again."""
    return create_model("Grown", __base__=model, more=(int, 0))


@pytest.mark.parametrize("extra", ["ignore", "forbid", "allow"])
def test_a_field_outlives_a_rollback_and_reaches_no_code_meanwhile(extra, app):
    checked = []

    class Strict(Old, extra=extra):
        @model_validator(mode="before")
        @classmethod
        def look(cls, values):
            checked.extend(values)
            return values

    app.deploy(New).run(a={"blocked": True, "notes": ["n"]})
    app.deploy(Strict).seen.clear()
    app.run(a={"name": "merged"})
    assert app.send("edit", set=app.session.values | {"name": "edited"}) is None
    assert 'no field "blocked"' in app.send("edit", set={"blocked": False})
    app.run(app.session.values)
    app.session = app.session.fork("fork", at := len(app.session.journal))
    assert app.send("fork", source="s", checkpoint=at, set={"name": "forked"}) is None
    assert {key for state in app.seen for key in state} == set(checked) == {"name"}

    assert app.deploy(New).run() == app.seen[-1] == {"name": "forked", "blocked": True, "notes": ["n"]}
    assert app.session.state.format == 1


def test_a_migration_drops_a_hidden_field(app):
    app.deploy(New).run({"blocked": True})
    app.deploy(Old).run()
    dropping = lambda state: {key: value for key, value in state.items() if key != "notes"}  # noqa: E731
    assert app.deploy(grown(Old), dropping).run() == {"name": "", "blocked": True, "more": 0}


def copies(state):
    if "title" in state:
        state["name"] = state["title"]


def copies_the_first_it_finds(state):
    state["name"] = state.get("title", state.get("heading", state.get("name")))


def copies_by_way_of_another(state):
    if "title" in state:
        state["caption"] = state["title"]
    if "caption" in state:
        state["name"] = state["caption"]


def copies_and_makes_an_id(state):
    copies(state)
    state["id"] = uuid.uuid4().hex


@pytest.mark.parametrize("by", ["start", "edit"])
@pytest.mark.parametrize("title", ["first", ""])  # or what `name` holds already
@pytest.mark.parametrize(
    "migrate", [copies, copies_the_first_it_finds, copies_by_way_of_another, copies_and_makes_an_id]
)
def test_a_field_that_a_migration_copied_is_not_copied_again(migrate, title, by, app):
    today = create_model("Today", __base__=Old, id=(str, ""))
    app.deploy(create_model("Titled", __base__=New, title=(str, title), heading=(str, "stale"))).run({"blocked": True})
    app.deploy(today, migrate)
    if by == "edit":
        app.send("edit", set={"name": "second"})
    else:
        app.run(a={"name": "second"})
        assert app.seen[-2]["name"] == title
    values = app.deploy(grown(today), migrate).run()
    assert values["name"] == "second" and values["blocked"] and "title" not in values


class Line(BaseModel):
    sku: str


class StrictLine(Line):
    model_config = ConfigDict(extra="forbid")


@dataclass
class DataLine:
    sku: str


class DictLine(TypedDict):
    sku: str


class NewLine(Line):
    held: bool = False


def order(line):
    log = Annotated[list[line], operator.add]
    fields = {"first": (line | None, None), "lines": (list[line], []), "by": (dict[str, line], {}), "log": (log, [])}
    return create_model("Order", __base__=Old, **fields)


HELD, FREE = {"sku": "h", "held": True}, {"sku": "f", "held": False}
LINES = {"first": HELD, "lines": [FREE, HELD], "by": {"k": HELD}, "log": [HELD]}


@pytest.mark.parametrize("line", [Line, StrictLine, DataLine, DictLine])
def test_the_keys_of_nested_models_outlive_a_rollback(line, app):
    app.deploy(order(NewLine)).run(LINES)
    app.deploy(order(line)).seen.clear()
    app.run(a=lambda state: {"lines": [{"sku": "new"}, *state.lines], "log": [{"sku": "h"}], "name": "merged"})
    assert app.send("edit", set={"name": "edited"}) is None
    assert [change.field for change in readers.history(app.session.journal)[-1].changes] == ["name"]
    assert app.send("edit", set=app.session.values | {"first": HELD | {"sku": "edited"}}) is None
    app.run({"by": app.session.values["by"] | {"l": HELD}})
    assert "held" not in str(app.seen)

    assert app.deploy(order(NewLine)).run() == {
        "name": "edited",
        "first": {"sku": "edited", "held": True},
        "lines": [{"sku": "new", "held": False}, FREE, HELD],
        "by": {"k": HELD, "l": HELD},
        "log": [HELD, {"sku": "h", "held": False}],
    }


def test_a_nested_key_that_was_never_saved_is_still_a_mistake(app):
    assert app.deploy(order(Line)).run(a={"first": HELD})["first"] == {"sku": "h"}
    app.send("edit", set={"first": HELD})
    assert app.session.values["first"] == {"sku": "h"}
    assert "first.held" in app.deploy(order(StrictLine)).send("edit", set={"first": HELD})


def test_an_object_that_a_step_replaces_does_not_pass_on_its_hidden_keys(app):
    app.deploy(order(NewLine)).run(LINES)
    assert app.deploy(order(Line)).run(a={"first": {"sku": "other"}})["first"] == {"sku": "other"}


@pytest.mark.parametrize("by", ["migration", "validator"])
def test_a_nested_key_that_was_copied_is_not_copied_again(by, app):
    def recode(line):
        return line | {"code": line["sku"]} if isinstance(line, dict) and "sku" in line else line

    class Coded(BaseModel):
        code: str = ""

        @model_validator(mode="before")
        @classmethod
        def rename(cls, line):
            return recode(line) if by == "validator" else line

    migrate = (lambda state: state | {"lines": list(map(recode, state["lines"]))}) if by == "migration" else None
    app.deploy(order(NewLine)).run({"lines": [HELD]})
    assert app.deploy(order(Coded), migrate).run()["lines"] == [{"code": "h", "held": True}]


def test_nested_keys_follow_a_field_that_is_renamed(app):
    app.deploy(order(NewLine)).run({"first": HELD})
    renamed = create_model("Renamed", main=(Line, ...))
    assert app.deploy(renamed, lambda state: {"main": state["first"]}).run() == {"main": HELD}


@pytest.mark.parametrize(
    ("change", "held"),
    [
        (lambda lines: lines[1:], [False, True]),
        (lambda lines: [*lines[1:], lines[0]], [False, True, False]),
        (lambda lines: [Line(sku="new"), *lines], [False, True, False, True]),
        (lambda lines: [*lines[:2], Line(sku="new")], [True, False, False]),
    ],
)
def test_an_item_never_gets_the_hidden_key_of_one_that_looks_like_it(change, held, app):
    app.deploy(order(NewLine)).run({"lines": [HELD, HELD | {"held": False}, FREE | {"held": True}]})
    app.deploy(order(Line)).run(a=lambda state: {"lines": change(state.lines)})
    assert [line["held"] for line in app.deploy(order(NewLine)).run()["lines"]] == held


def test_what_a_reducer_adds_comes_after_the_items_that_look_like_it(app):
    app.deploy(order(NewLine)).run({"log": [HELD]})
    checked = create_model("Checked", log=(Annotated[list[Line], Field(max_length=9), operator.add], []))
    assert app.deploy(checked).run(a={"log": [{"sku": "h"}]})["log"] == [HELD, {"sku": "h"}]


def compares(state):
    if "name" in state:
        state["vip"] = state["name"] == "gold"


def compares_in_a_copy(state):
    state = copy.deepcopy(state)
    return state | {"vip": state["name"].startswith("gold")} if "name" in state else state


@pytest.mark.parametrize("migrate", [compares, compares_in_a_copy])
def test_a_field_that_a_migration_looks_at_is_dropped_though_it_changed_nothing(migrate, app):
    today = create_model("Today", vip=(bool, False))
    app.deploy(create_model("Before", __base__=New, vip=(bool, False))).run({"name": "basic"})
    app.deploy(today, migrate).run(a={"vip": True})
    assert app.deploy(grown(today), migrate).run() == {"blocked": False, "notes": [], "vip": True, "more": 0}


def test_a_migration_that_looks_at_every_field_alike_uses_none_up(app):
    app.deploy(New).run({"blocked": True})
    assert app.deploy(Old, lambda state: {k: v for k, v in state.items() if v != "?"}).run()["blocked"]


def publish_to_approved(state):
    if "publish" in state:
        state["approved"] = state.pop("publish")


@pytest.mark.parametrize("by", ["start", "edit"])
@pytest.mark.parametrize("written", [{}, {"publish": False}])
def test_a_renamed_field_outlives_a_rollback_unless_the_old_one_is_written(written, by, app):
    before = create_model("Before", __base__=Old, publish=(bool, False))
    after = create_model("After", __base__=Old, approved=(bool, False))
    app.deploy(before).run({"publish": True})
    app.deploy(after, publish_to_approved).run()
    app.deploy(before).send("edit", set={"name": ""}) if by == "edit" else app.deploy(before)
    app.run(a=written)
    assert app.seen[-1]["publish"] is False
    app.deploy(after, publish_to_approved)
    if by == "edit":
        app.send("edit", set={"name": ""})
    assert app.run() == {"name": "", "approved": not written}


def test_a_renamed_nested_key_outlives_a_rollback(app):
    def migrate(state):
        if "mail" in state["first"]:
            state["first"]["email"] = state["first"].pop("mail")

    before, after = (order(create_model("User", **{key: (str, "")})) for key in ("mail", "email"))
    app.deploy(after, migrate).run({"first": {"email": "a@x"}})
    app.deploy(before).run()
    assert app.deploy(after, migrate).run()["first"] == {"email": "a@x"}


def test_a_default_that_replaces_nothing_is_migrated(app):
    app.deploy(New).run()
    app.deploy(create_model("Before", publish=(bool, True))).run()
    after = create_model("After", __base__=New, approved=(bool, False))
    assert app.deploy(after, publish_to_approved).run()["approved"]


# Writes that the code which merges them has no field for


def rolled_back_in_a_round(app, update, model=New, old=Old, input=None, migrate=None):
    app.deploy(model).send("start", input={"notes": ["input"]} if input is None else input)
    app.step("a", update)
    app.deploy(old, migrate).step("b")
    return app


@pytest.mark.parametrize("migrate", [None, copies])
def test_a_newer_steps_write_waits_for_its_field_and_then_meets_its_reducer(migrate, app):
    rolled_back_in_a_round(app, {"name": "a", "blocked": True, "notes": ["a"]}, migrate=migrate)
    assert app.session.values == {"name": "a", "blocked": False, "notes": ["input"]}
    assert "a wrote true to blocked: kept" in str(readers.history(app.session.journal)[-1].events)
    assert "write kept" in [span.name for span in app.session.spans]

    app.deploy(New).step("c", {"notes": ["c"]})  # which the older code had planned
    assert app.seen[-1] == {"name": "a", "blocked": True, "notes": ["input", "a"]}
    assert app.finish()["notes"] == app.run()["notes"] == ["input", "a", "c"]


def test_a_newer_steps_nested_keys_are_kept(app):
    rolled_back_in_a_round(app, LINES, order(NewLine), order(StrictLine), {}).finish()
    assert app.deploy(order(NewLine)).run() == {"name": ""} | LINES


@pytest.mark.parametrize(
    ("into", "decision", "value"),
    [("notes", {"value": "one"}, ["one"]), ("blocked", "approve", True), ("blocked", "reject", False)],
)
def test_an_answer_waits_for_its_field(into, decision, value, app):
    rolled_back_in_a_round(app, Ask("?", into=into), input={"blocked": not value})
    app.send("answer", ask="a1", **decision) if into == "notes" else app.send(decision, ask="a1")
    app.finish()
    assert app.deploy(New).run()[into] == value


class Renamed(Old):
    remarks: Annotated[list[str], operator.add] = []


def rename(state):
    if "notes" in state:
        state["remarks"] = state.pop("notes")


def test_a_kept_write_follows_a_rename(app):
    rolled_back_in_a_round(app, {"notes": ["input"]}).finish()  # the same as the field holds
    assert app.deploy(Renamed, rename).run()["remarks"] == ["input", "input"]


def test_a_kept_write_is_dropped_with_its_field(app):
    rolled_back_in_a_round(app, {"notes": ["a"]}).finish()
    app.deploy(grown(Old), lambda state: {"name": state["name"]}).run()
    assert app.deploy(New).run()["notes"] == []


@pytest.mark.parametrize(("whole", "blocked"), [(True, True), (False, False)])
def test_an_edit_of_its_field_replaces_a_kept_write_and_the_whole_state_does_not(whole, blocked, app):
    rolled_back_in_a_round(app, {"blocked": True}).finish()
    app.deploy(New).send("edit", set=app.session.values if whole else {"blocked": False})
    assert app.session.values["blocked"] is blocked and app.run()["blocked"] is blocked


def test_a_kept_write_that_no_longer_fits_fails_by_name_until_an_edit(app):
    rolled_back_in_a_round(app, {"notes": ["a"]}, input={}).finish()
    app.deploy(create_model("Numbers", __base__=Old, remarks=(list[int], [])), rename)
    assert 'An `edit` of "remarks" replaces the write' in app.send("start")
    app.send("edit", set={"remarks": [1]})
    assert app.run()["remarks"] == [1]


def test_a_step_that_was_planned_before_a_rename_sees_the_migrated_state(app):
    app.deploy(New).send("start", input={"notes": ["input"]})
    app.deploy(Renamed, rename).step("a")
    assert app.seen == [{"name": "", "remarks": ["input"]}]


def test_a_migration_that_comes_late_leaves_a_newer_value_alone(app):
    app.deploy(create_model("Titled", title=(str, ""))).run({"title": "stale"})
    app.deploy(Old).run(a={"name": "newer"})
    assert app.deploy(grown(Old), copies).run() == {"name": "newer", "more": 0}
