"""Forms that are made from a tool's schema, and what a card knows of an ask, with no browser."""

import json

import pytest

from tests.tracing.journals import Journal
from tests.web.processes import Batch, Process
from threadline import Ask, Graph
from threadline.errors import Refused
from threadline.web import arguments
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
        (("odd", "{"), "Odd is not JSON"),
        (("tags", 7, "x"), "Load the page again"),
    ],
)
def test_a_wrong_value_is_refused_by_its_label(edit, said):
    with pytest.raises(Refused, match=said):
        changed(edit)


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
