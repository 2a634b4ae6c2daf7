"""Over generated types: a step gets what pydantic itself makes of a value in one validation, or it is refused."""

import os
from copy import deepcopy
from random import Random

import pytest
from pydantic import create_model

from tests.values import generated
from tests.values.generated import is_private, look
from tests.values.support import App, Call
from threadline import tool
from threadline.logic.programs.shape import Misfit

SEEDS = range(int(os.environ.get("THREADLINE_TEST_SEEDS", 150)))


def example(seed):
    random = Random(seed)
    while True:
        kind = generated.kind(random, 3)
        state = create_model("State", x=(kind.hint | None, None), note=(str, ""))
        try:
            written = kind.make(random)
            return kind, state, written, state(x=deepcopy(written)).x
        except (AttributeError, ValueError):  # a union has given a validator another member's value
            continue


@pytest.mark.parametrize("seed", SEEDS)
def test_the_state_gives_back_what_was_written(seed):
    _, state, written, validated = example(seed)
    app = App(state)
    if is_private(validated):
        assert "State.x" in app.send("start", input={"x": written})
        with pytest.raises(Misfit, match=r"State\.x.*(secret|exclude=True)"):
            app.run(a={"x": written})
        return
    app.run(**{"input" if seed % 2 else "a": {"x": written}})
    assert look(app.read().x) == look(validated)

    assert app.send("edit", set=app.session.values | {"note": "edited"}) is None
    app.deploy(create_model("Grown", __base__=state, more=(int, 0)), lambda values: values)
    assert look(app.read().x) == look(validated)


@pytest.mark.filterwarnings("ignore::pydantic.json_schema.PydanticJsonSchemaWarning")
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_an_approved_call_runs_with_its_default(seed):
    kind, _, _, validated = example(seed)
    received = []

    def run(x=validated):
        received.append(x)

    run.__annotations__["x"] = kind.hint | None
    call = Call(tool(approval=True)(run))
    assert call.session.view.error is None
    assert ("x" in call.ask.arguments) != is_private(validated)
    call.approve(arguments=call.ask.arguments)
    assert look(received[0]) == look(validated)
