"""Reasoning that a model writes into its text, where the server has no parser to take it out."""

import re
from collections.abc import Callable

_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]", "◁think▷": "◁/think▷"}
_NAMES_BOTH = re.compile(r"( [^\n]{0,80})? (and|or) ")  # "<think> and </think> are tags"
_LONE_END = re.compile(r"^</think>[ \t\r]*$\s*", re.MULTILINE)
_BLANK = re.compile(r"\s*")


def split_thought(text: str) -> tuple[str, str]:
    """The reasoning that a text begins with, tags included, and the answer. A tag elsewhere is the answer's."""
    start, tag = _past_blocks(text)
    if tag:  # never closed: reasoning if the tag has a line to itself, and otherwise an answer about the tag
        start = len(text) if text[start:].lstrip().partition("\n")[0].strip() == tag else start
    elif not start and (end := _LONE_END.search(text)):  # the chat template wrote the opening tag
        before = text[: end.start()]
        start = 0 if "<think>" in before or before.count("```") % 2 else end.end()
    return text[:start], text[start:]


def _past_blocks(text: str) -> tuple[int, str | None]:
    """Where the leading blocks end, and the opening tag of one more if it isn't closed."""
    start = 0
    while True:
        at = _past_blank(text, start)
        if not (tag := next((tag for tag in _TAGS if text.startswith(tag, at)), None)):
            return start, None
        if (end := text.find(_TAGS[tag], at)) < 0:
            return start, tag
        if _NAMES_BOTH.fullmatch(text, at + len(tag), end):
            return start, None
        start = _past_blank(text, end + len(_TAGS[tag]))


def _past_blank(text: str, start: int) -> int:
    blank = _BLANK.match(text, start)
    return blank.end() if blank else start


class AnswerStream:
    """Passes a reply's text on as it arrives, without the reasoning that it begins with."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._on_text = on_text
        self._held: list[str] | None = []  # None once the answer has begun
        self._awaited = ""  # the last character of the closing tag

    def write(self, piece: str) -> None:
        if self._held is None:
            self._on_text(piece)
            return
        self._held.append(piece)
        if self._awaited not in piece:
            return
        start, tag = _past_blocks(text := "".join(self._held))
        self._awaited = _TAGS[tag][-1] if tag else ""
        if not tag and not any(opening.startswith(text[start:].lstrip()) for opening in _TAGS):
            self._held = None
            self._on_text(text[start:])

    def end(self) -> None:
        if self._held and (answer := split_thought("".join(self._held))[1]):
            self._on_text(answer)
        self._held = None
