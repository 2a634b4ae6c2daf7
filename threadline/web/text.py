"""Values as a person reads them. Jinja escapes whatever these return."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

from threadline.edges.store.catalog import MoreThan
from threadline.journal.records import Usage
from threadline.journal.values import dumps, loads
from threadline.logic.words import from_now
from threadline.web.paths import mounted_at

# Control characters, and the marks that reorder text. They are shown, so that nothing reads as something else.
_MISLEADING = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Python calls these printable, though they draw nothing: fillers, and the selectors that can spell out a hidden text.
# One selector after a symbol is part of an emoji.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0d\uffa0\U000e0100-\U000e01ef]"
    "|(?<![\xa9\xae\u203c-\u3299\U0001f000-\U0001faff])[\ufe0e\ufe0f]"
)


def reveal(value: object) -> object:
    """Applied to everything that a template prints."""
    if value is None:
        return ""
    return _MISLEADING.sub(lambda found: _escaped(found[0]), value) if type(value) is str else value


def _escaped(char: str) -> str:
    return json.dumps(char)[1:-1] if char != "\x7f" else "\\u007f"


def is_visible(text: str) -> bool:
    return text.replace("\n", "").isprintable() and not _BLANK.search(text)


def exact(value: Any, indent: int | None = 2) -> str:
    """JSON in which every character can be seen, since a person approves or edits it."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    if is_visible(text):
        return text
    text = _BLANK.sub(lambda found: _escaped(found[0]), text)
    return "".join(char if char.isprintable() or char == "\n" else _escaped(char) for char in text)


def parsed(text: str) -> Any:
    """A tool's arguments or result as an object or a list, where the text is one and is short enough to show."""
    if text.startswith(("{", "[")) and len(text) < 20_000:
        try:
            return loads(text)
        except ValueError:
            pass
    return text


def readable(value: Any) -> str:
    return value if isinstance(value, str) else exact(value)


def link(path: str, /, **query: object) -> str:
    """Ids go in the query, where no browser or proxy takes their slashes and dots for a path."""
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    path = mounted_at.get() + path if path.startswith("/") else path
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


def relative(at: datetime) -> str:
    return "just now" if 0 <= (datetime.now(UTC) - at).total_seconds() < 60 else from_now(at)


def moment(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def number(count: int) -> str:
    return f"{count:,}{'+' if isinstance(count, MoreThan) else ''}"


def cost(usage: Usage) -> str:
    return "cost unknown" if usage.cost is None else f"${usage.cost:,.4f}"


class Changed(NamedTuple):
    path: str
    before: str | None  # None where the part is absent
    after: str | None


def changed_parts(before: Any, after: Any, path: str = "") -> Iterator[Changed]:
    """The smallest parts in which two plain values differ."""
    if isinstance(before, list) and isinstance(after, list):
        old, new = ({f"{path}[{index}]": item for index, item in enumerate(side)} for side in (before, after))
    elif isinstance(before, dict) and isinstance(after, dict):
        old, new = ({f"{path}.{key}" if path else key: item for key, item in side.items()} for side in (before, after))
    else:
        if dumps(before) != dumps(after):
            yield Changed(path, exact(before, None), exact(after, None))
        return
    for part in old | new:
        if part not in new:
            yield Changed(part, exact(old[part], None), None)
        elif part not in old:
            yield Changed(part, None, exact(new[part], None))
        else:
            yield from changed_parts(old[part], new[part], part)
