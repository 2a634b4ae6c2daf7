"""Forms that are made from a tool's schema, and what a card knows of an ask, with no browser."""

import json
import operator
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Literal

import pytest
from pydantic import TypeAdapter

from tests.tracing.journals import Journal
from tests.web.processes import Batch, Process
from threadline import Approval, Ask, Graph
from threadline.errors import Refused
from threadline.logic.programs import spelling
from threadline.web import answers, arguments, typed_in
from threadline.web.ask_history import AskHistory
from threadline.web.related import key_arguments

NODE = {"type": "object", "properties": {"name": {"type": "string"}, "next": {"$ref": "#/$defs/Node"}}}
SCHEMA = {
    "$defs": {"Node": NODE},
    "required": ["count", "rate", "price"],
    "properties": {
        "count": {"type": "integer"},
        "rate": {"type": "number"},
        "price": {"anyOf": [{"type": "number"}, {"type": "string"}]},
        "limit": {"type": "integer"},
        "memo": {"type": ["string", "null"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "node": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]},
        "day": {"type": "string", "format": "date-time"},
        "odd": {"$ref": "#/nowhere", "type": 7},
    },
}
GIVEN = {"count": 1, "rate": 1.0, "price": "2.50", "limit": 3, "memo": "a\r\nb", "tags": ["x", "y"], "node": None}


def changed(*edits, drop=()):
    form = {arguments.SET + json.dumps(path): text for *path, text in edits}
    return arguments.changed(SCHEMA, GIVEN, form | {arguments.DROP + json.dumps(path): "on" for path in drop})


def test_json_is_drawn_only_where_no_field_can_be():
    kinds = {part.path: part.kind for one in arguments.fields(SCHEMA, GIVEN) for part in one.all()}
    assert [path for path, kind in kinds.items() if kind == "json"] == [("memo",), ("node", "next"), ("odd",)]


@pytest.mark.parametrize(
    ("edits", "drop", "expected"),
    [
        ([("count", " 9007199254740993 ")], [], {"count": 2**53 + 1}),
        ([("price", "0.10000000000000000001"), ("rate", "0.1")], [], {"price": "0.10000000000000000001", "rate": 0.1}),
        ([("memo", "")], [], {"memo": None}),
        ([("node", "name", "5")], [], {"node": {"name": "5"}}),
        ([("tags", 1, "z"), ("tags", 2, "new")], [["tags", 0]], {"tags": ["z", "new"]}),
    ],
)
def test_a_change_touches_nothing_else(edits, drop, expected):
    assert repr(changed(*edits, drop=drop)) == repr(GIVEN | expected)


def test_an_optional_value_can_be_left_out_and_the_same_text_is_no_change():
    assert "limit" not in changed(("limit", ""))
    assert changed(("rate", "1.0")) is None


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (("count", "1.5"), "Count must be a whole number"),
        (("count", " "), "Count needs a value"),
        (("price", "1,50"), "Price must be a number"),
        (("rate", "nan"), "Rate must be a number"),
        (("rate", "0.10000000000000000001"), "can't hold"),
        (("rate", "1e999"), "can't hold"),
        (("rate", "9007199254740993"), "can't hold"),
        (("odd", '{"sum": 12345678901234567.89}'), "can't hold"),
        (("odd", "{"), "Odd is not JSON"),
        (("day", "20301231"), "Day must be written like 2030-12-31T"),
        (("day", "31/12/2030"), "Day must be written like"),
        (("tags", 0, "x\u200b"), "Tags / 1 has the invisible character"),
        (("tags", 7, "x"), "Load the page again"),
    ],
)
def test_a_wrong_value_is_refused_by_its_label(edit, said):
    with pytest.raises(Refused, match=said):
        changed(edit)


def test_a_form_says_what_the_tool_gets_for_a_default_or_an_empty_field():
    def pay(
        floor: int | None = 3,
        memo: str = "usual",
        gift: str | None = None,
        tries: int = 2,
        copy_to: list[str] = ["boss"],  # noqa: B006
        wrap: Literal["none", "box"] | None = None,
        ref: int | str = 0,
    ): ...

    schema, given = TypeAdapter(pay).json_schema(), {"memo": "hi", "gift": "", "tries": 5, "copy_to": ["ana"], "ref": 7}
    floor, memo, gift, tries, copy_to, wrap, _ = arguments.fields(schema, given)
    assert floor.text == "3"
    assert [one.when_empty for one in (floor, memo, gift, tries)] == ["none", "empty", "empty", "default: 2"]
    assert copy_to.drop_label == 'Use the default for Copy to: ["boss"]'
    assert list(wrap.choices.values()) == ['"none"', '"box"', "null"]
    form = {'argument:["floor"]': "", 'argument:["ref"]': '"A-7"'}
    assert arguments.changed(schema, given, form) == given | {"floor": None, "ref": "A-7"}


def test_characters_that_draw_nothing_are_shown_though_python_calls_them_printable():
    shown = [row.now.text for row in arguments.rows({"a": "x\u3164", "b": "x\ufe0f\U000e0101", "c": "\u2764\ufe0f"})]
    assert shown == [r'"x\u3164"', r'"x\ufe0f\udb40\udd01"', "\u2764\ufe0f"]


@pytest.mark.parametrize(
    ("hint", "reducer", "typed", "meant"),
    [
        (Decimal, None, "12345678901234567.89", "12345678901234567.89"),
        (date | None, None, "2030-01-31 ", "2030-01-31"),
        (list[str], None, '["a"]', ["a"]),
        (list[str], operator.add, "[a]", "[a]"),
        (int, None, "1.000", Refused),
        (float, None, "1,5", Refused),
    ],
)
def test_an_answer_is_read_by_the_type_of_its_field(hint, reducer, typed, meant):
    kind, *_ = answers.of_type(spelling.full(hint, reducer)).readings
    if meant is Refused:
        with pytest.raises(Refused, match="It must be a"):
            typed_in.read("It", kind, typed)
    else:
        assert typed_in.read("It", kind, typed) == meant


def test_an_answer_whose_values_can_be_listed_is_chosen():
    hints = Literal["a | b", -1] | None, Enum("Size", {"S": "s", "L": "l"}), Batch, dict[str, int]
    found = [list(answers.of_type(spelling.full(hint, None)).choices) for hint in hints]
    assert found == [['"a | b"', "-1", "null"], ['"s"', '"l"'], [], []]


def test_a_key_argument_is_named_like_an_id_or_is_the_first_free_text():
    assert key_arguments({"paid": "1", "order_id": "A", "payeeId": 7}, {}) == ["order_id", "payeeId"]
    schema = {"properties": {"price": SCHEMA["properties"]["price"], "currency": {"enum": ["USD"]}, "to": {}}}
    assert key_arguments({"price": "1", "currency": "USD", "to": "Ana", "memo": "Hi"}, schema) == ["to"]


def test_an_approved_call_that_is_cancelled_as_it_runs_may_have_taken_effect():
    journal = Journal().send().say("", "refund").signal("approve", ask="a1", by="dana").signal("cancel")
    assert "may or may not" in AskHistory(journal.checkpoints).records["a1"].outcome_once_dropped().text


def test_an_items_unknown_outcome_names_whoever_approved_in_the_graph_around_it():
    graph = Graph("paying", Batch)

    @graph.step()
    def confirm(state):
        return Ask("Pay them?")

    def pay(row):
        raise OSError("The bank hung up")

    graph.map(pay, over=lambda state: state.rows, after=confirm, idempotent=False)
    process = Process(None, graph).do("start", input={"rows": [1]}).do("approve", ask="a1", by="dana")
    record = AskHistory(process.checkpoints).records["a2"]
    assert ([made.by for made in record.approved_by], record.cause) == (["dana"], "OSError: The bank hung up")


def test_a_call_keeps_its_times_when_an_answer_did_not_fit_and_false_is_a_result():
    graph = Graph("charging", Batch)

    def charge() -> bool:
        raise OSError("The bank hung up")

    @graph.step()
    async def pay(state, ctx):
        await ctx.once("charge", charge)

    process = Process(None, graph).do("start", input={}).do("answer", ask="a1", value="perhaps", after=60)
    first, second = AskHistory(process.do("answer", ask="a2", value=False).checkpoints).records.values()
    assert second.cut_off == first.cut_off and second.agreed


def test_a_question_that_another_answer_withdrew_points_to_the_one_in_its_place():
    graph = Graph("naming", Batch)

    @graph.step()
    def name(state):
        return Ask("Which?", into="note", approval=Approval(count=2))

    process = Process(None, graph).do("start", input={})
    process.do("answer", ask="a1", value="this", by="dana").do("answer", ask="a1", value="that", by="lee")
    assert AskHistory(process.checkpoints).records["a1"].next.ask.id == "a2"
