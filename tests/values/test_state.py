"""What goes into a graph's state comes out, validated once."""

import dataclasses
import enum
import operator
from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, Optional, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
import time_machine
import typing_extensions
from pydantic import (
    AfterValidator,
    AliasChoices,
    Base64Str,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FutureDatetime,
    Json,
    PrivateAttr,
    RootModel,
    SecretStr,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import core_schema
from typing_extensions import TypeAliasType

from tests.values.support import App, after_a_write
from threadline import Agent, Ask, Graph
from threadline.errors import DefinitionError
from threadline.logic.programs.shape import Misfit

Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
OSLO = ZoneInfo("Europe/Oslo")


def holding(hint, default=None):
    return create_model("State", x=(hint, default), note=(str, ""))


class ByMethod(BaseModel):
    x: int = Field(0, le=50)
    note: str = ""

    @field_validator("x")
    @classmethod
    def to_cents(cls, dollars):
        return dollars * 100


class WithInfo(BaseModel):
    note: str = ""
    x: int = Field(0, le=50)

    @field_validator("x")
    @classmethod
    def to_cents(cls, dollars, info):
        return dollars * 100


class Afterwards(BaseModel):
    x: int = 0
    note: str = ""

    @model_validator(mode="after")
    def to_cents(self):
        self.x *= 100
        return self


class Beforehand(BaseModel):
    x: int = 0
    note: str = ""

    @model_validator(mode="before")
    @classmethod
    def to_cents(cls, given):
        return given | {"x": given.get("x", 0) * 100}


class Paired(ByMethod):
    @field_serializer("x")
    def to_dollars(self, cents):
        return cents // 100


@dataclasses.dataclass
class PostInit:
    x: int = 0
    note: str = ""

    def __post_init__(self):
        self.x *= 100


@pydantic.dataclasses.dataclass
class Validated:
    x: Cents = 0
    note: str = Field("", alias="Note")


MULTIPLYING = [holding(Cents, 0), ByMethod, WithInfo, Afterwards, Beforehand, Paired, PostInit, Validated]


@pytest.mark.parametrize("state", MULTIPLYING)
@pytest.mark.parametrize("way", ["step", "input", "instance", "edit", "answer"])
def test_a_value_is_validated_once_whichever_way_it_comes(state, way):
    app = App(state)
    if way == "answer":
        app.send("start", input={})
        app.step("a", Ask("How much?", into="x"))
        app.step("b")
        assert app.send("answer", ask="a1", value=12) is None
        app.finish()
    elif way == "instance":
        app.run(state(x=12))
    else:
        app.run({"x": 12} if way == "input" else {}, a={"x": 12} if way == "step" else None)
    assert way != "edit" or app.send("edit", set={"x": 12}) is None
    assert app.read().x == 1200

    assert app.send("edit", set={"note": "edited"}) is None
    assert app.send("edit", set=app.session.values | {"note": "whole"}) is None
    app.run(a={"note": "written"})
    assert (type(app.read()), app.read().x, app.read().note) == (state, 1200, "written")


@pytest.mark.parametrize("line", MULTIPLYING)
def test_a_nested_value_is_validated_once(line):
    app = App(holding(list[line], []))
    app.run(a={"x": [{"x": 1}]})
    if line is not Afterwards:  # pydantic runs such a validator on every instance that it is given
        app.run(a=lambda state: {"x": [*state.x, line(x=2)]})
    else:
        app.run(a={"x": [{"x": 1}, {"x": 2}]})
    assert [item.x for item in app.read().x] == [100, 200]


def test_an_edit_of_one_part_validates_no_other_again():
    app = App(holding(list[holding(Cents, 0)], []))
    first, second = app.run({"x": [{"x": 1}, {"x": 2}]})["x"]
    assert app.send("edit", set={"x": [{"x": 3}, first, second]}) is None
    assert app.send("edit", set={"x": [app.session.values["x"][0], first | {"note": "n"}, second | {"x": 4}]}) is None
    assert [(line.x, line.note) for line in app.read().x] == [(300, ""), (100, "n"), (400, "")]


def test_a_default_is_tidied_by_its_validators_but_never_twice():
    tidy = (Annotated[str, AfterValidator(str.upper)], "nok")
    state = create_model(
        "State", __config__={"use_enum_values": True}, code=tidy, fee=(Cents, 5), c=(Colour, Colour.RED)
    )
    assert vars(App(state).read()) == {"code": "NOK", "fee": 5, "c": "red"}


def test_a_deploy_validates_nothing_again():
    app = App(holding(Cents, 0))
    app.run({"x": 12})
    assert app.deploy(create_model("State", x=(Cents, 0), more=(int, 0))).run()["x"] == 1200
    renamed = create_model("State", y=(Cents, 0))
    assert app.deploy(renamed, lambda state: {"y": state.get("y", state.get("x"))}).run() == {"y": 1200}
    assert app.session.state.format == 1


def test_what_a_migration_makes_is_still_checked_and_tidied():
    app = App(holding(str, ""))
    app.run({"x": "ab"})
    upper = create_model("State", y=(Annotated[str, AfterValidator(str.upper), Field(max_length=3)], ""))
    app.deploy(upper, lambda state: {"y": state["x"] + "long"})
    assert "at most 3" in app.send("start", input={})
    assert app.deploy(upper, lambda state: {"y": state["x"] + "c"}).run() == {"y": "ABC"}


def append(items, item):
    return [*items, item]


@pytest.mark.parametrize(
    ("hint", "default", "writes", "total"),
    [
        (Annotated[Cents, operator.add], 0, [1, 2, 3, 4], 1000),
        (Annotated[Cents, max], 0, [1, 4, 3, 2], 400),
        (Annotated[list[Cents], operator.add], [], [[1], [100], [2], []], [100, 10000, 200]),
        (Annotated[list[Cents], operator.add, Field(max_length=4)], [], [[1], [2], [3], [4]], [100, 200, 300, 400]),
        (Annotated[tuple[int, ...], operator.add], (), [(1,), [2], (3,), ()], (1, 2, 3)),
        (Annotated[list[Cents], append] | None, None, [1, 2, 3, 4], [100, 200, 300, 400]),
        (Annotated[list[Cents], operator.add, AfterValidator(lambda v: v[-2:])], [], [[1], [2], [3], [4]], [300, 400]),
        (Annotated[list[Cents], append], [], [1, 2, 3, 4], [100, 200, 300, 400]),
        (Annotated[dict[str, Cents], operator.or_], {}, [{"a": 1}, {"b": 2}, {"a": 3}, {}], {"a": 300, "b": 200}),
        (Annotated[list[Base64Str], operator.add], [], [["YQ=="], ["Yg=="], ["Yw=="], []], ["a", "b", "c"]),
        (Annotated[list[int], operator.add, AfterValidator(lambda v: v[-2:])], [], [[1], [2], [3], [4]], [3, 4]),
    ],
)
def test_a_reducer_validates_nothing_twice(hint, default, writes, total):
    app = App(holding(hint, default))
    for first, second in (writes[:2], writes[2:]):
        app.run(a={"x": first}, b={"x": second})
    assert app.read().x == total


def test_a_validator_of_the_total_leaves_each_update_alone():
    def headed(lines):
        return lines if lines[:1] == [Message(text="head")] else [Message(text="head"), *lines]

    app = App(holding(Annotated[list[Message], operator.add, AfterValidator(headed)], []))
    app.run(a={"x": [{"text": "a"}]}, c={"x": [Message(text="c")]})
    assert [line.text for line in app.read().x] == ["head", "a", "c"]


def test_a_moment_that_was_in_the_future_outlives_it():
    app = App(holding(FutureDatetime | None))
    app.run({"x": (due := datetime.now(UTC) + timedelta(days=1))})
    with time_machine.travel(due + timedelta(days=1)):
        assert app.send("edit", set={"note": "late"}) is None
        assert app.read().x == due


class Span(BaseModel):
    start: int = 0
    end: int = 9
    length: int = 0

    @field_validator("end")
    @classmethod
    def follows(cls, end, info):
        assert end >= info.data["start"], "it ends before it starts"
        return end

    @model_validator(mode="after")
    def measure(self):
        self.length = self.end - self.start
        return self


def test_validators_that_read_other_fields_still_see_each_write():
    app = App(Span)
    app.run(a={"start": 4})
    assert app.read().length == 5
    assert "ends before it starts" in app.send("edit", set={"start": 10})


class Message(BaseModel):
    text: str = ""
    _seen_by: list[str] = PrivateAttr([])


class Refund(Message):
    amount: Decimal


class Greeting(Message):
    text: Literal["hello"] = "hello"


class Lookalike(BaseModel):
    text: str = ""


@dataclasses.dataclass
class Counted:
    name: str
    count: int = dataclasses.field(default=0, init=False)


class Point(NamedTuple):
    x: Cents
    at: date


class Colour(enum.Enum):
    RED = "red"


class Swapped(BaseModel):
    a: int = Field(alias="b")
    b: int = Field(alias="a")


def with_attributes(record, **values):
    for name, value in values.items():
        setattr(record, name, value)
    return record


EQUAL = [
    (list[Message], [Message(text="hi"), Refund(amount=Decimal("1.50"))]),
    (Message, with_attributes(Message(), _seen_by=["dana"])),
    (Message | Lookalike, Lookalike(text="second")),
    (Counted, with_attributes(Counted("c"), count=3)),
    (datetime, datetime(2026, 10, 25, 2, 30, tzinfo=OSLO, fold=1)),
    (dict[str, list[datetime]], {"at": [datetime(2026, 7, 1, tzinfo=OSLO)]}),
    (str | datetime, datetime(2026, 1, 1)),
    (str | Decimal | UUID, UUID(int=7)),
    (str | Colour, Colour.RED),
    (str | Path, Path("a/b")),
    (list[int] | tuple[int, ...], (1, 2)),
    (float | str, float("inf")),
    (dict[tuple[int, int], str], {(1, 2): "a"}),
    (dict[int | str, str], {1: "number", "1": "text"}),
    (dict[bool | None, int], {None: 0, True: 1}),
    (deque[Message], deque([Refund(amount=1)])),
    (deque[int], deque([1], maxlen=3)),
    (defaultdict[int, list[Message]], defaultdict(list, {1: [Refund(amount=1)]})),
    (RootModel[list[Cents]], RootModel[list[Cents]]([1])),
    (Swapped, Swapped(a=1, b=2)),
    (holding(Base64Str), None),
    (holding(Json[list[int]]), None),
    (holding(Point), None),
    (holding(Annotated[int, BeforeValidator(lambda text: int(text.rstrip("€")))]), None),
]
RAW = iter(["aGk=", "[1]", (1, date(2026, 1, 1)), "5€"])
EQUAL = [(hint, hint(x=next(RAW)) if value is None else value) for hint, value in EQUAL]


@pytest.mark.parametrize(("hint", "value"), EQUAL)
@pytest.mark.parametrize("way", ["step", "input"])
def test_a_value_comes_back_equal(hint, value, way):
    app = App(holding(hint | None))
    app.run(**{"a" if way == "step" else "input": {"x": value}})
    assert "$python" not in repr(app.session.values)
    assert app.send("edit", set=app.session.values | {"note": "edited"}) is None
    grown = create_model("State", y=(hint | None, None), note=(str, ""))
    back = app.deploy(grown, lambda state: {"y": state.get("y", state.get("x"))}).read().y
    assert (back, repr(back)) == (value, repr(value))


def test_a_key_that_only_looks_like_a_tag_is_data():
    app = App(holding(dict[str, Any], {}))
    assert app.run(a={"x": {"$python": "3.11"}})["x"] == app.read().x == {"$python": "3.11"}
    assert app.session.state.format == 1


def test_only_a_value_that_needs_a_tag_locks_the_first_release_out():
    app = App(holding(list[Message], []))
    app.run({"x": [Message(text="hi")]}, a={"x": [Message(text="ho")]})
    assert app.session.state.format == 1
    assert app.run(a={"x": [Refund(amount=1)]})["x"] == [{"text": "", "amount": "1"}]
    assert app.session.state.format == 2


@pytest.mark.parametrize(
    ("edited", "result"),
    [
        (lambda shown: [{"text": "new"}], [Message(text="new")]),
        (lambda shown: [Message(text="new")], [Message(text="new")]),
        (lambda shown: [Refund(amount=2), *shown], [Refund(amount=2), Refund(amount=1)]),
    ],
)
def test_an_edit_keeps_the_class_of_what_it_leaves_and_of_nothing_else(edited, result):
    app = App(holding(list[Message], []))
    assert app.send("edit", set={"x": edited(app.run({"x": [Refund(amount=1)]})["x"])}) is None
    assert app.read().x == result


class Tree(BaseModel):
    fee: Cents = 0
    branches: list["Tree"] = []

    @model_validator(mode="after")
    def count(self):
        CHECKS.append(1)
        return self


CHECKS = []


def test_the_work_on_a_deep_value_does_not_double_with_each_level():
    def checks(depth):
        tree = Tree()
        for _ in range(depth):
            tree = Tree(fee=1, branches=[tree])
        CHECKS.clear()
        assert after_a_write(holding(Tree | None), {"x": tree}).x == tree
        return len(CHECKS)

    assert checks(12) < 10 * checks(6)


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __eq__(self, other):
        return isinstance(other, Money) and self.cents == other.cents

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_plain_validator_function(
            lambda given: given if isinstance(given, cls) else cls(given),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda money: money.cents),
        )


class Dated(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, date]
    fee: Cents = 0


Sparse = typing_extensions.TypedDict("Sparse", {"fee": "Cents", "note": "NotRequired[str]"})  # noqa: UP013


@pytest.mark.parametrize(
    ("hint", "written", "back"),
    [
        (Money, Money(5), Money(5)),
        (list[holding(Money)], [{"x": 5}], Money(5)),
        (ZoneInfo, OSLO, OSLO),
        (pydantic.JsonValue, {"a": [1, None]}, {"a": [1, None]}),
        (Iterable[Cents], [1, 2], [100, 200]),
        (Sparse, {"fee": 1}, {"fee": 100}),
        (Dated, {"due": "2026-01-01", "fee": 1}, Dated(due="2026-01-01", fee=1)),
        (Annotated[str, str.strip], "b", "b"),
    ],
)
def test_a_step_writes_a_type_with_rules_of_its_own(hint, written, back):
    found = after_a_write(holding(hint | None), {"x": written}).x
    assert (found[0].x if isinstance(back, Money) and isinstance(found, list) else found) == back


def test_a_states_class_never_hears_of_another_subclass():
    kinds = []

    class Registered(BaseModel):
        def __init_subclass__(cls, kind):
            kinds.append(kind)

    class State(Registered, kind="order"):
        x: Cents = 0

    assert after_a_write(State, {"x": 1}).x == 100 and kinds == ["order"]


class Task(BaseModel):
    rank: int
    fee: Cents = 0
    at: datetime | None = None
    _words: int = 0

    def model_post_init(self, context):
        self._words = self.rank


class Urgent(Task):
    page: Annotated[str, AfterValidator(str.lower), Field(max_length=5)]


def test_an_edit_may_change_add_and_drop_items_of_a_sorted_list_at_once():
    nine = datetime(2027, 3, 1, 9, tzinfo=OSLO)
    app = App(holding(Annotated[list[Task], AfterValidator(lambda tasks: sorted(tasks, key=lambda t: t.rank))], []))
    urgent, _, last = app.run({"x": [Urgent(rank=2, fee=1, at=nine, page="a"), Task(rank=3), Task(rank=4, fee=4)]})["x"]
    assert "at most 5" in app.send("edit", set={"x": [urgent | {"page": "too long"}]})
    assert app.send("edit", set={"x": [urgent | {"rank": 5, "page": "B"}, last, {"rank": 1, "fee": 7}]}) is None
    tasks = app.read().x
    assert tasks == [Task(rank=1, fee=7), Task(rank=4, fee=4), Urgent(rank=5, fee=1, at=nine, page="b")]
    assert (tasks[2].at.tzinfo, tasks[2]._words) == (OSLO, 5)


@pytest.mark.parametrize(
    ("hint", "value", "edit", "result"),
    [
        (Message | Lookalike, Lookalike(text="a"), {"text": "b"}, Lookalike(text="b")),
        (Message, Greeting(), {"text": "bye"}, Message(text="bye")),
        (dict[str, Cents], {"a": 1, "b": 2}, {"c": 100, "b": 3}, {"c": 100, "b": 300}),
        (list[Base64Str], ["YQ=="], ["Yg==", "YQ=="], ["b", "a"]),
        (ByMethod, {"x": 12}, {"x": 1200.0, "note": "n"}, ByMethod(x=12, note="n")),
        (RootModel[list[Cents]], [1], [100, 2], RootModel[list[Cents]]([1, 2])),
    ],
)
def test_an_edit_keeps_the_parts_that_it_leaves(hint, value, edit, result):
    app = App(holding(hint | None))
    app.run({"x": value})
    assert app.send("edit", set={"x": edit}) is None
    assert app.read().x == result


@dataclasses.dataclass
class Basket:
    items: list[int] = dataclasses.field(default_factory=list)
    total: int = dataclasses.field(default=0, init=False)
    code: Annotated[str, AfterValidator(str.lower)] = "X"

    def __post_init__(self):
        self.total = sum(self.items)


def test_a_dataclass_derives_a_field_also_back_to_its_default():
    assert after_a_write(Basket, {"items": []}, {"items": [4]}) == Basket(code="x")


def test_a_worker_that_lacks_a_subclass_refuses_it_by_name():
    def classes():
        base = create_model("Base", text=(str, ""))
        return base, holding(holding(base | None) | None)

    base, state = classes()
    app = App(state)
    app.run({"x": {"x": create_model("Special", __base__=base, more=(int, 1))()}})
    assert "Special" in app.deploy(classes()[1]).send("start", input={})
    assert app.deploy(state).read().x.x.more == 1


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]


class Login(BaseModel):
    password: str = Field("", exclude=True)


@dataclasses.dataclass
class Vault:
    key: SecretStr


class Drifting(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=moment.month % 2)

    def dst(self, moment):
        return None


class Stocked(BaseModel):
    count: int = Field(1, gt=0)
    code: str = "a"

    @field_validator("code")
    @classmethod
    def is_letters(cls, code):
        assert code.isalpha(), "letters only"
        return code


@pytest.mark.parametrize(
    ("hint", "value", "said"),
    [
        (list[Login], [Login(password="hunter2")], r"State\.x\.0\.password has exclude=True"),
        (Login, {"password": "hunter2"}, r"State\.x\.password has exclude=True"),
        (Vault, Vault(SecretStr("hunter2")), r"State\.x\.key is a secret"),
        (datetime, datetime(2026, 1, 1, tzinfo=Drifting()), "State.x is in a time zone with no name"),
        (dict[str, Any], {"a": {"$python": "tuple", "$value": []}}, "reserved"),
        (Stocked, Stocked().model_copy(update={"count": 0}), "greater than 0"),
        (Stocked, Stocked().model_copy(update={"code": "1"}), "letters only"),
    ],
)
def test_a_value_that_cant_come_back_is_refused_by_name(hint, value, said):
    app = App(holding(hint | None))
    refusal = app.send("start", input={"x": value})
    assert "hunter2" not in refusal
    with pytest.raises(Misfit, match=said):
        raise Misfit(refusal)
    with pytest.raises(Misfit, match=said):
        app.run(a={"x": value})


@pytest.mark.parametrize(
    ("hint", "value", "back"),
    [
        (str, UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (dict, Refund(amount=1), {"text": "", "amount": "1"}),
        (Any, (date(2026, 1, 1),), ["2026-01-01"]),
        (Lookalike, Message(text="hi"), Lookalike(text="hi")),
        (Login, Login(), Login()),
        (Page, Page[date](items=[date(2026, 1, 1)]), Page(items=["2026-01-01"])),
    ],
)
def test_a_value_of_another_type_is_read_as_its_json(hint, value, back):
    assert after_a_write(holding(hint | None), {"x": value}).x == back


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Address(Camel):
    post_code: str = "0000"


class Customer(Camel):
    home_address: Address = Address()


@pytest.mark.parametrize("outer", ["homeAddress", "home_address"])
@pytest.mark.parametrize("inner", ["postCode", "post_code"])
def test_outside_data_is_read_by_alias_or_by_name(outer, inner):
    app = App(Customer)
    assert app.run({outer: {inner: "1"}}) == {"home_address": {"post_code": "1"}}
    assert app.run({outer: {inner: "2"}}) == {"home_address": {"post_code": "2"}}
    assert app.send("edit", set={outer: {inner: "3"}}) is None
    assert app.read().home_address.post_code == "3"
    assert "twice" in app.send("edit", set={"homeAddress": {}, "home_address": {}})


@pytest.mark.parametrize(
    ("field", "key", "shown"),
    [
        (Field(0, alias="Size"), "Size", "Size"),
        (Field(0, validation_alias=AliasChoices("s", "Size")), "Size", "Size"),
        (Field(0, serialization_alias="Size"), "size", "size"),
    ],
)
def test_an_agents_output_is_read_back_by_its_own_class(field, key, shown):
    box = create_model("Box", size=(int, field))
    session = App(Customer).session
    session.world.versions[""]["g"] = Agent("g", model="m", output=box)
    session.send("message", text="Go")
    session.advance()
    session.reply(session.attempts[0], f'{{"{key}": 3}}')
    assert session.state.output == {shown: 3} and box(**session.state.output).size == 3


def test_a_field_of_the_state_is_read_from_its_alias_path():
    state = create_model("State", first=(str, Field("", validation_alias=pydantic.AliasPath("names", 0))))
    assert App(state).run({"names": ["a", "b"]}) == {"first": "a"}


def test_an_agents_answer_reaches_the_state_validated_once():
    graph = Graph("g", holding(ByMethod | None))
    graph.agent(Agent("pricer", model="m", output=ByMethod), prompt=str, into="x")
    session = App(Customer).session
    session.world.versions[""]["g"] = graph
    session.send("start")
    session.advance()
    session.reply(session.attempts[0], '{"x": 12}')
    assert session.values["x"]["x"] == 1200


Log = Annotated[list[str], operator.add]


@pytest.mark.parametrize(
    "hint",
    [
        Log | None,
        Optional[Log],  # noqa: UP045
        Annotated[list[str] | None, operator.add],
        Annotated[list[str], lambda a, b: a + b] | None,
        TypeAliasType("Alias", Log),
        TypeAliasType("Alias", Log | None),
        NewType("New", Log),
        "Log | None",
    ],
)
def test_a_reducer_applies_however_the_hint_is_written(hint):
    app = App(holding(hint, None if "None" in repr(getattr(hint, "__value__", hint)) else []))
    app.run(a={"x": ["a"]}, b={"x": ["b"]})
    assert app.run(c={"x": ["c"]})["x"] == ["a", "b", "c"]


class Keys(TypedDict):
    topic: str
    log: Log
    due: NotRequired[date]
    best: Annotated[int, min]


def test_a_typed_dict_is_a_state():
    app = App(Keys)
    assert "topic: Field required" in app.send("start", input={})
    assert app.run({"topic": "t"}) == app.seen[0] == {"topic": "t", "log": []}
    app.run(a={"log": ["a"], "best": 4, "due": "2026-01-01"}, b={"log": ["b"], "best": 2})
    assert app.read() == {"topic": "t", "log": ["a", "b"], "due": date(2026, 1, 1), "best": 2}
    assert "valid date" in app.send("edit", set={"due": "soon"})


@dataclasses.dataclass(frozen=True, slots=True)
class Attributes:
    topic: str
    log: Log = dataclasses.field(default_factory=list)
    turns: int = dataclasses.field(default=0, init=False)


def test_a_dataclass_is_a_state():
    state = after_a_write(Attributes, {"log": ["a"], "turns": 2}, Attributes("t", ["input"]))
    assert (type(state), dataclasses.astuple(state)) == (Attributes, ("t", ["input", "a"], 2))


@pytest.mark.parametrize("state", [dict, int, Customer(), TypedDict("Hidden", {"_id": int})])
def test_a_class_that_cant_be_a_state_is_refused(state):
    with pytest.raises(DefinitionError):
        Graph("g", state)
