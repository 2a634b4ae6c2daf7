"""A write to a list that only grows is checked without its old items, unless the model's own code may need them."""

import operator
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, model_validator

from threadline.logic.programs import merging
from threadline.logic.programs.shape import Misfit, Shape, Write


class Log(BaseModel):
    items: Annotated[list[int], operator.add] = []


class Bounded(BaseModel):
    items: Annotated[list[int], operator.add] = Field([], max_length=3)


class Summed(Log):
    @model_validator(mode="after")
    def small(self):
        assert sum(self.items) < 7
        return self


def test_only_the_new_items_of_a_log_are_checked_and_recorded():
    values = {"items": ["never looked at", 2]}
    changes = merging.merge(Shape(Log), values, [Write("a", {"items": ["3"]}), Write("b", {"items": [4, 5]})])
    assert [(c.writer, c.op, c.value) for c in changes] == [("a", "append", [3]), ("b", "append", [4, 5])]
    assert values == {"items": ["never looked at", 2]}


@pytest.mark.parametrize(("model", "item"), [(Log, "four"), (Bounded, 4), (Summed, 4)])
def test_a_write_that_breaks_the_model_is_refused(model, item):
    with pytest.raises(Misfit):
        merging.merge(Shape(model), {"items": [1, 2, 3]}, [Write("a", {"items": [item]})])
