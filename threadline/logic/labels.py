"""A session's labels: what they may be, and when a call's agree with them."""

import re
from collections.abc import Iterable, Mapping

from threadline.errors import Refused
from threadline.journal.values import brief

Labels = Mapping[str, str]

MAX_LABELS = 16
MAX_VALUE = 200  # characters

_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,62}")


def checked(labels: object) -> dict[str, str]:
    """A copy, in the order of its keys. Raises Refused."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise Refused('Labels are a mapping of text to text, such as {"tenant": "acme"}.')
    if len(labels) > MAX_LABELS:
        raise Refused(f"A session has at most {MAX_LABELS} labels, and {len(labels):,} were given.")
    for key, value in labels.items():
        if not (isinstance(key, str) and _KEY.fullmatch(key)):
            raise Refused(
                f"{str(key)[:70]!r} can't be a label's key. "
                "Use up to 63 ASCII letters, digits and _ . -, beginning with a letter."
            )
        if not isinstance(value, str):
            raise Refused(f'The label "{key}" must be text, not {type(value).__name__}.')
        if not (0 < len(value) <= MAX_VALUE and value.isprintable() and value == value.strip()):
            raise Refused(
                f'{value[:60]!r} can\'t be the label "{key}". '
                f"Use 1 to {MAX_VALUE} printable characters, with no space at either end."
            )
    return {key: str.__str__(labels[key]) for key in sorted(labels)}  # an enum's member counts as its value


def parsed(pairs: Iterable[str]) -> dict[str, str]:
    """From `key=value` texts, as a command line or a query has them. Raises Refused."""
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise Refused(f'A label is written KEY=VALUE, such as tenant=acme, not "{brief(pair, 60)}".')
        if labels.setdefault(key, value) != value:
            raise Refused(f'The label "{brief(key, 70)}" was given two values. A session has one for each key.')
    return checked(labels)


def written(labels: Labels) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())


def has_all(own: Labels, wanted: Labels) -> bool:
    return wanted.items() <= own.items()


def require(session: str, own: Labels, given: Labels) -> None:
    """The refusal leaves out the session's own values, since the caller may be another tenant."""
    for key, value in given.items():
        if own.get(key) != value:
            raise Refused(
                f'Session "{session}" does not have the label {key}={value}. '
                "Labels are fixed when a session opens. Check the id, or choose another."
            )
