"""Showing a `redact` function the text as it was written, whatever form it has on a span."""

import json
import re
from collections.abc import Callable

from threadline.journal.values import dumps

Redact = Callable[[str], str]

_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|-?[0-9][0-9.eE+-]*')  # of JSON: a string or a number
_ESCAPE = re.compile(r"""(?<!\\)\\+(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt"'/])""")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_BYTES = re.compile(r'(\$bytes\\*": ?\\*")[A-Za-z0-9+/=]*')  # `redact` can't read base64
_ABRIDGED = re.compile(r"(?<=input_value=).{1,60}?\.\.\..{1,60}?(?=, input_type=)")  # by pydantic, in its errors

_CUT = "…"
_LETTER = r"[!#-~\u00c0-\u052f]"
# A word of any length, as a token may be, and more while they have digits.
_FRAGMENT = re.compile(rf"{_LETTER}*(?:\s(?={_LETTER}*[0-9]){_LETTER}+){{0,40}}")


def redacted(text: str, redact: Redact) -> str:
    """Each key, string and number of JSON is redacted on its own, and then the whole."""
    return _redacted(_BYTES.sub(r"\1[left out]", text), redact)


def _redacted(text: str, redact: Redact) -> str:
    if not _is_json(text):
        return _prose(text, redact)

    def token(found: re.Match[str]) -> str:
        before = json.loads(found[0]) if found[0].startswith('"') else found[0]
        return found[0] if (after := _redacted(before, redact)) == before else dumps(after)

    # The whole is for a rule that knows a value by its key. If that breaks the JSON, it has still found a secret.
    return redact(_TOKEN.sub(token, text))


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def _prose(text: str, redact: Redact) -> str:
    """A question or an error may quote values as JSON or as Python writes them, and may have cut them short."""
    text = redact(_ABRIDGED.sub("[left out]", text))
    if (plain := _ESCAPE.sub(_unescape, text)) != text and (again := redact(plain)) != plain:
        text = again
    return _without_fragments(text)


def _unescape(found: re.Match[str]) -> str:
    code = found[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)


def _without_fragments(text: str) -> str:
    """No rule can recognise half a card number, so what touches a cut is masked."""
    parts = text.split(_CUT)
    for index in range(1, len(parts)):
        parts[index - 1] = _masked_start(parts[index - 1][::-1])[::-1]
        parts[index] = _masked_start(parts[index])
    return _CUT.join(parts)


def _masked_start(text: str) -> str:
    found = _FRAGMENT.match(text)
    return f"***{text[found.end() :]}" if found and any(map(str.isalnum, found[0])) else text
