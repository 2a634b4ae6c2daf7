"""What an approver is shown is what runs, and any callable can be a tool."""

import functools
from datetime import date
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    AliasPath,
    Base64Str,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    computed_field,
)

from tests.values.support import Call
from threadline import Agent, Context, Graph, ToolError, tool
from threadline.errors import DefinitionError

Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Trip(BaseModel):
    origin: str = Field("HOME", alias="from")
    price: Cents = 0
    id: UUID = Field(default_factory=uuid4)


USUAL = Trip(**{"from": "OSL"}, price=2)


@tool(approval=True)
def book(trip: Trip = USUAL, tip: Cents = 0, note: str = "") -> dict:
    return {"trip": trip, "tip": tip, "note": note}


@pytest.mark.parametrize(
    ("arguments", "origin", "price", "tip"),
    [
        ({}, "OSL", 200, 0),
        ({"trip": {"from": "BGO", "price": 3}, "tip": 1}, "BGO", 300, 100),
    ],
)
def test_what_is_shown_is_what_runs(arguments, origin, price, tip):
    call = Call(book, arguments)
    shown = call.ask.arguments
    assert (shown["trip"]["from"], shown["trip"]["price"], shown["tip"]) == (origin, price, tip)
    assert call.approve() == shown


def test_a_key_that_validation_passes_over_is_not_shown():
    call = Call(book, {"trip": {"origin": "OSL"}})
    assert list(call.ask.arguments["trip"]) == ["id"] and call.approve()["trip"]["from"] == "HOME"


class Patch(BaseModel):
    name: str | None = Field(None, validation_alias="fullName")
    email: str | None = None
    fee: Cents = 0
    rate: Annotated[float, PlainSerializer(round)] = 0.0
    first: str = Field("", validation_alias=AliasPath("names", 0))


@pytest.mark.parametrize(
    ("given", "shown", "change", "ran"),
    [
        ({"fullName": "a"}, {"fullName": "a"}, {"fullName": "b"}, {"name": "b"}),
        ({"fee": 1}, {"fee": 100}, {"email": "e"}, {"email": "e", "fee": 100}),
        ({"fee": 1}, {"fee": 100}, {"fee": 100.0, "email": None}, {"email": None, "fee": 100}),
        ({"rate": 10.49}, {"rate": 10.49}, {}, {"rate": 10.49}),
        ({"names": ["a"], "fee": 1}, {"fee": 100, "names": ["a"]}, {"names": ["b"]}, {"fee": 100, "first": "b"}),
    ],
)
def test_a_patch_is_shown_as_it_is_and_what_it_leaves_unset_stays_so(given, shown, change, ran):
    @tool(approval=True)
    def update(patch: Patch) -> dict:
        return {name: getattr(patch, name) for name in patch.model_fields_set}

    call = Call(update, {"patch": given})
    assert call.ask.arguments == {"patch": shown}
    assert call.approve(arguments={"patch": shown | change}) == ran


def test_an_approver_may_change_drop_and_add_items_at_once():
    @tool(approval=True)
    def charge(lines: list[Patch]) -> list:
        return [line.fee for line in lines]

    call = Call(charge, {"lines": [{"fee": 1}, {"fee": 2}]})
    assert call.approve(arguments={"lines": [{"fee": 200, "email": "e"}, Patch(fee=3), {"fee": 4}]}) == [200, 300, 400]


def test_an_approvers_changes_are_validated_and_the_rest_is_not_again():
    call = Call(book, {"tip": 1})
    shown = call.ask.arguments
    changed = shown | {"trip": shown["trip"] | {"from": "TRD"}, "note": "moved"}
    assert call.approve(arguments=changed) == changed

    call = Call(book, {"tip": 1})
    assert call.approve(arguments=call.ask.arguments | {"tip": 5})["tip"] == 500

    call, trip = Call(book), Trip(**{"from": "SVG"}, price=7)
    assert call.approve(arguments={"trip": trip})["trip"] == {"from": "SVG", "price": 700, "id": str(trip.id)}


def test_arguments_that_come_back_as_shown_are_no_change():
    call = Call(book, {"tip": 1})
    call.approve(arguments=call.ask.arguments)
    assert "changed the arguments" not in call.session.values["messages"][-1]["content"]


def test_an_ordinary_call_is_shown_in_the_models_words_and_keeps_the_first_format():
    @tool(approval=True)
    def pay(amount: Decimal, memo: Base64Str, file: bytes, code: Annotated[str, AfterValidator(str.upper)]) -> list:
        return [amount, memo, file.decode(), code]

    call = Call(pay, {"amount": 120, "memo": "aGk=", "file": "text", "code": "nok"})
    assert call.ask.arguments == {"amount": 120, "memo": "aGk=", "file": "text", "code": "NOK"}
    assert call.approve() == ["120", "hi", "text", "NOK"]
    assert call.session.state.format == 1


def test_a_secret_default_is_neither_recorded_nor_masked():
    @tool(approval=True)
    def sign(key: SecretStr = SecretStr("hunter2"), note: str = None, copies: int = 2) -> bool:  # noqa: B008, RUF013
        return key.get_secret_value() == "hunter2" and note is None

    call = Call(sign)
    assert call.ask.arguments == {"copies": 2} and call.approve() is True


class Invoice(BaseModel):
    model_config = ConfigDict(strict=True)
    unit_price: int = Field(alias="unitPrice")
    due: date

    @computed_field
    def total(self) -> int:
        return self.unit_price * 2


@pytest.mark.parametrize("approval", [False, True])
def test_a_model_goes_both_ways_in_its_own_json(approval):
    @tool(approval=approval)
    def echo(invoice: Invoice, on: Annotated[date, Field(strict=True)]) -> dict:
        return {"found": [invoice], "on": on}

    call = Call(echo, {"invoice": {"unitPrice": 4, "due": "2026-01-02"}, "on": "2026-01-01"})
    result = call.approve() if approval else call.run()
    assert result == {"found": [{"unitPrice": 4, "due": "2026-01-02", "total": 8}], "on": "2026-01-01"}


def pages(count: int):
    yield from range(count)


async def async_pages(count: int):
    for page in range(count):
        yield page


async def lazy_pages(count: int):
    return (page for page in range(count))


@pytest.mark.parametrize("function", [pages, async_pages, lazy_pages])
def test_a_generator_runs_and_gives_a_list(function):
    assert Call(tool(approval=True)(function), {"count": 3}).approve() == [0, 1, 2]
    assert "more than 100000 items" in Call(tool(function), {"count": 10**12}).run()


def test_a_generator_fails_as_any_tool_does():
    @tool
    def refuses():
        yield 1
        raise ToolError("No more.")

    assert Call(refuses).run() == "No more."
    with pytest.raises(DefinitionError, match="generator"):
        Graph("g", Trip).step()(pages)


def rows(db: "Unresolved", tenant: str, table: str, ctx: Context | None = None) -> list:  # noqa: F821
    """List rows."""
    return [db, tenant, table, ctx.session_id]


class Rows:
    def __init__(self, db):
        self.db = db

    def method(self, table: str, ctx: "Context | None" = None) -> list:
        """List rows."""
        return rows(self.db, "acme", table, ctx)

    async def __call__(self, table: str, ctx: Annotated[Context, "filled in"]) -> list:
        """List rows."""
        return self.method(table, ctx)

    @tool
    def declared(self, table: str, ctx: Context) -> list:
        """List rows."""
        return self.method(table, ctx)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def bound():
    return functools.partial(rows, "db", tenant="acme")


@pytest.mark.parametrize(
    ("made", "name"),
    [
        (tool(bound()), "rows"),
        (tool(functools.update_wrapper(bound(), rows)), "rows"),
        (tool(name="rows")(logged(bound())), "rows"),
        (tool(functools.partial(logged(functools.partial(rows, "db")), tenant="acme")), "wrapper"),
        (tool(Rows("db").method), "method"),
        (tool(Rows("db")), "Rows"),
        (Rows("db").declared, "declared"),
    ],
)
def test_any_callable_is_a_tool_and_what_is_bound_is_hidden(made, name):
    assert (made.name, made.description, list(made.spec.parameters["properties"])) == (name, "List rows.", ["table"])
    assert Call(made, {"table": "orders"}).run() == ["db", "acme", "orders", "s"]
    overriding = Call(made, {"table": "orders", "tenant": "other"}).session.values["messages"][-1]["content"]
    assert "tenant: Extra inputs are not permitted" in overriding


def test_a_tool_that_would_lose_its_instance_or_its_approval_is_refused():
    with pytest.raises(DefinitionError, match=r"an_instance\.declared"):
        Agent("agent", model="m", tools=[Rows.declared])
    with pytest.raises(DefinitionError, match="options would be lost"):
        tool(functools.partial(book, tip=1))


@pytest.mark.parametrize(
    "docstring",
    [
        "Pay.\n\nArgs:\n    amount: In cents,\n        not dollars.\n    memo (str): Overridden.",
        "Args:\namount: In cents, not dollars.",
        "Pay.\n\nKeyword Args:\n    amount: In cents, not dollars.\n    Optional\n\nAttributes:\n    amount: No.",
        "Pay.\n\nParameters\n----------\namount : int\n    In cents, not dollars.\n",
        "Pay.\n\n:param amount: In cents, not dollars.\n:param gone: No longer there.",
    ],
)
def test_the_docstring_describes_each_parameter(docstring):
    def pay(amount: int, memo: Annotated[str, Field(description="Its own.")]) -> None: ...

    before = Agent("agent", model="m", tools=[tool(description=docstring)(pay)])
    pay.__doc__ = f"\n{docstring}"
    agent = Agent("agent", model="m", tools=[tool(pay)])
    described = {name: found["description"] for name, found in agent.tools["pay"].spec.parameters["properties"].items()}
    assert described == {"amount": "In cents, not dollars.", "memo": "Its own."}
    assert agent.short_definition.tools[0].parameters == before.definition.tools[0].parameters
