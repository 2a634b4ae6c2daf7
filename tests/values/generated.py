"""Types made at random, each with a way to make what a program would write to it."""

import dataclasses
import enum
from base64 import b64encode
from collections import deque
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
from pydantic import (
    AfterValidator,
    Base64Str,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

_numbers = count()
ZONES = [None, UTC, timezone(timedelta(hours=-3)), ZoneInfo("Europe/Oslo"), ZoneInfo("America/New_York")]
TEXTS = ["", "a", "1", "true", "null", "2026-01-01", "NaN", "é\0", "$bytes", "[1]"]
Colour = enum.Enum("Colour", {"RED": "red", "ONE": 1})


class Kind(NamedTuple):
    hint: Any
    make: Callable  # a value that is still to be validated


def of(hint, *values):
    return Kind(hint, lambda random: random.choice(values))


def moment(random):
    return datetime(2026, 10, 25, random.choice([2, 14]), 30, tzinfo=random.choice(ZONES), fold=random.randrange(2))


KEYS = [
    of(str, *TEXTS),
    of(int, 0, 1, -7, 2**70),
    of(bool, True, False),
    of(Decimal, Decimal("1.50"), Decimal(1)),
    of(UUID, UUID(int=1)),
    of(date, date(2026, 1, 1)),
    of(Colour, *Colour),
    of(tuple[int, str], (1, "a"), (2, "")),
    of(int | str | None, 1, "1", None, "null"),
]
PLAIN = [
    *KEYS,
    of(float, 1.0, -0.0, 0.1, float("inf")),
    of(bytes, b"", b"\xff"),
    of(timedelta, timedelta(days=1, microseconds=1)),
    of(time, time(1, 2), time(1, tzinfo=UTC)),
    of(Path, Path("a/b")),
    of(Literal["a", 1], "a", 1),
    Kind(datetime, moment),
]
VALIDATED = [
    of(Annotated[int, Field(lt=50), AfterValidator(lambda n: n * 100)], 0, 1, 12),
    of(Annotated[str, AfterValidator(lambda text: text.removeprefix("x"))], "xxa", "a"),
    of(Annotated[int, BeforeValidator(lambda text: int(text.rstrip("€")))], "5€"),
    of(Annotated[float, PlainSerializer(round)], 1.0, 1.4),
    of(Annotated[int, AfterValidator(lambda n: n + 1), PlainSerializer(lambda n: n - 1)], 1, 2),
    of(Base64Str, *(b64encode(text.encode()).decode() for text in ("hello", "aGk="))),
]
SECRET = of(SecretStr, SecretStr("hunter2"))


def some(random, make):
    return [make(random) for _ in range(random.randrange(3))]


def kind(random, depth):
    if not depth or random.random() < 0.2:
        return random.choice(VALIDATED if random.random() < 0.3 else PLAIN)
    item, other, key = kind(random, depth - 1), kind(random, depth - 1), random.choice(KEYS)
    match random.randrange(12):
        case 0:
            return Kind(list[item.hint], lambda r: some(r, item.make))
        case 1:
            return Kind(tuple[item.hint, other.hint], lambda r: (item.make(r), other.make(r)))
        case 2:
            return Kind(deque[item.hint], lambda r: deque(some(r, item.make)))
        case 3:
            return Kind(frozenset[key.hint], lambda r: frozenset(some(r, key.make)))
        case 4:
            return Kind(dict[key.hint, item.hint], lambda r: {k: item.make(r) for k in some(r, key.make)})
        case 5:
            return Kind(item.hint | None, lambda r: r.choice([None, item.make(r)]))
        case 6:
            return Kind(item.hint | other.hint, lambda r: r.choice([item, other]).make(r))
        case 7:
            keyed = TypedDict(f"Keyed{next(_numbers)}", {"one": item.hint, "two": other.hint})  # noqa: UP013
            return Kind(keyed, lambda r: {"one": item.make(r), "two": other.make(r)})
        case 8:
            return _dataclass(random, item, other)
    return _model(random, item, other)


def _dataclass(random, item, other):
    fields = [("one", item.hint), ("two", other.hint), ("seen", int, dataclasses.field(default=0, init=False))]
    made = pydantic.dataclasses.dataclass(dataclasses.make_dataclass(f"Data{next(_numbers)}", fields[:2]))
    if item in PLAIN and other in PLAIN:  # a standard one validates nothing
        made = dataclasses.make_dataclass(f"Data{next(_numbers)}", fields)

    def make(r):
        record = made(item.make(r), other.make(r))
        if hasattr(record, "seen"):
            record.seen = r.randrange(2)
        return record

    return Kind(made, make)


def _model(random, item, other):
    config = random.choice([{}, {"alias_generator": to_camel}, {"frozen": True}, {"extra": "forbid"}])
    aliases = random.choice([(None, None), ("from", None), ("the_two", "the_one")])
    validators = random.choice(
        [
            {},
            {"double": field_validator("count")(lambda n: n * 2)},
            {"halve": model_validator(mode="before")(classmethod(_with_one_more))},
            {"check": model_validator(mode="after")(lambda self: self)},
        ]
    )
    base = create_model(
        f"Model{next(_numbers)}",
        __config__=ConfigDict(**config),
        __validators__=validators,
        the_one=(item.hint, Field(alias=aliases[0])),
        the_two=(other.hint, Field(alias=aliases[1])),
        count=(int, 0),
    )
    more = random.choice([*PLAIN, SECRET])
    sub = create_model(f"Sub{next(_numbers)}", __base__=base, more=(more.hint, Field(exclude=random.random() < 0.1)))

    def make(r):
        values = {"the_one": item.make(r), "the_two": other.make(r), "count": 3, "more": more.make(r)}
        chosen = r.choice([base, base, sub])
        keyed = {field.alias or name: values[name] for name, field in chosen.model_fields.items()}
        return keyed if chosen is base and r.random() < 0.3 else chosen(**keyed)

    return Kind(base, make)


def _with_one_more(cls, given):
    return given | {"count": given["count"] + 1} if isinstance(given, dict) and "count" in given else given


def look(value):
    """All that a program could tell of a value. It shares no code with threadline's own comparison."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return type(value), look(vars(value))
    if isinstance(value, dict):
        return sorted(((look(key), look(item)) for key, item in value.items()), key=repr)
    if isinstance(value, list | tuple | deque):
        return type(value), [look(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(map(look, value), key=repr)
    if isinstance(value, datetime | time):
        return value.isoformat(), getattr(value.tzinfo, "key", None)
    return type(value), repr(value)


def is_private(value):
    """Whether it holds a secret, or a field that is excluded from dumps."""
    if isinstance(value, BaseModel) and any(field.exclude for field in type(value).model_fields.values()):
        return True
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return is_private(vars(value))
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple | deque) else ()
    return isinstance(value, SecretStr) or any(map(is_private, parts))
