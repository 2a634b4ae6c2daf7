"""Tools' schemas, in the form that providers take."""

import copy

import pytest
from jsonschema import Draft202012Validator

from threadline.edges.models.schemas import is_strict, tool_schema

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


BY_ID, BY_NAME = having(kind={"const": "id"}, id=NUMBER), having(kind={"const": "name"}, name=TEXT)
EITHER = [{"kind": "id", "id": 1}, {"kind": "name", "name": "a"}]
SHAPES = {
    "anyOf": ({"anyOf": [BY_ID, BY_NAME, {"type": "null"}]}, EITHER),
    "oneOf of references": ({"oneOf": [{"$ref": "#/$defs/a"}, BY_NAME], "$defs": {"a": BY_ID}}, EITHER),
    "a reference to a choice": ({"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [BY_ID, BY_NAME]}}}, EITHER),
    "allOf": ({"allOf": [{"properties": {"id": NUMBER}}, {"properties": {"name": TEXT}}]}, [{"id": 1, "name": "a"}]),
    "one of two is required": (
        {"properties": {"id": NUMBER, "name": TEXT}, "anyOf": [{"required": ["id"]}, {"required": ["name"]}]},
        [{"id": 1}, {"name": "a"}],
    ),
    "not": ({"properties": {"id": NUMBER}, "not": {"required": ["name"]}}, [{"id": 1}]),
    "enum": ({"properties": {"id": NUMBER}, "enum": [{"id": 1}]}, [{"id": 1}]),
    "no type": ({"properties": {"id": NUMBER}}, [{"id": 1}]),
    "two types": ({"type": ["object", "null"], "properties": {"id": NUMBER}}, [{"id": 1}]),
    "a recursive reference": (
        {
            "$ref": "#/$defs/a",
            "properties": {},
            "$defs": {"a": {"properties": {"id": NUMBER, "a": {"$ref": "#/$defs/a"}}}},
        },
        [{"id": 1, "a": {"id": 2}}],
    ),
    "a reference into a choice": (
        {"anyOf": [having(id=NUMBER), having(parent={"$ref": "#/anyOf/0/properties/id"})]},
        [{"id": 1}, {"parent": 2}],
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_schema_becomes_a_plain_object_that_describes_the_same_arguments(shape):
    schema, examples = SHAPES[shape]
    before, sent = copy.deepcopy(schema), tool_schema(schema)
    assert sent["type"] == "object"
    assert not sent.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}
    for example in examples:
        Draft202012Validator(schema).validate(example)
        Draft202012Validator(sent).validate(example)
        assert example.keys() <= sent["properties"].keys()
    assert not Draft202012Validator(sent).is_valid(examples[0] | {"id": "one"})
    assert (schema, is_strict(schema)) == (before, False)


def test_the_rule_that_was_left_out_is_given_in_words():
    sent = tool_schema({"description": "Find one.", "oneOf": [BY_ID, BY_NAME]})
    assert sent["description"].startswith('Find one. The arguments must also fit: {"oneOf":')
    assert sent["required"] == ["kind"]


def test_a_plain_schema_is_sent_as_it_is():
    schema = having(anyOf={"anyOf": [TEXT, NUMBER]}, enum={"enum": [{"type": "array"}]})
    assert tool_schema(schema) == schema


def test_an_array_gets_items_and_an_object_properties():
    assert tool_schema(having(tags={"type": "array"}))["properties"]["tags"] == {"type": "array", "items": {}}
    assert tool_schema({}) == {"type": "object", "properties": {}}


@pytest.mark.parametrize("reference", ["#", "#/$defs/a", "#/$defs/absent", "other.json"])
def test_a_reference_that_leads_nowhere_allows_any_object(reference):
    sent = tool_schema({"$ref": reference, "$defs": {"a": {"$ref": "#/$defs/a"}}})
    assert (sent["type"], sent["properties"], "$ref" in sent) == ("object", {}, False)
