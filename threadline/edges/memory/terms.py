"""The terms by which a query meets a memory. No dictionary is used, so a script's own habits have to do."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from threadline.logic.words import folded

_HAN = "\u3005-\u3007\u3400-\u9fff\U00020000-\U000323af"
_UNSPACED = f"{_HAN}\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # and kana, Thai, Lao, Burmese and Khmer
_HANGUL, _HEBREW, _ARABIC = "\uac00-\ud7a3", "\u05d0-\u05ea", "\u0620-\u064a\u066e-\u06d3"
_PLAIN_WORD = re.compile("[a-z0-9]+")
_WORD = re.compile(
    f"(?P<unspaced>[{_UNSPACED}]+)|(?P<korean>[{_HANGUL}]+)|(?P<hebrew>[{_HEBREW}]+)|(?P<arabic>[{_ARABIC}]+)"
    f"|[^ {_UNSPACED}{_HANGUL}{_HEBREW}{_ARABIC}]+"
)
_IDEOGRAPH = re.compile(f"[{_HAN}]")
_ENDING = re.compile(r"(?<=\w{3})(ies|ied|ing|ed|es|(?<!s)s|e|y)$")
_PARTICLE = re.compile("[은는이가을를에의도만와과로랑]|에서|에게|으로|이랑|하고|부터|까지|보다")

# What is written as part of a word: conjunctions, prepositions and the article before it, pronouns and plurals after.
# They are spelled as `folded` leaves them.
_AFFIXES = {
    "arabic": (re.compile("[وف]?(?:[بك]?(?P<the>ال)|(?P<to_the>لل)|[بكل])?"), "ه ي ك ها هم كم نا ات ان ون ين".split()),  # noqa: RUF001, SIM905
    "hebrew": (re.compile("ו?(?:כ?ש)?[בכלמ]?(?P<the>ה)?"), "ה י ו ימ ות".split()),  # noqa: RUF001, SIM905
}
_MAX_PREFIX = 5


def terms(text: str, asked: bool = False) -> list[str]:
    """A memory's, or with `asked` a query's, which leaves out those that would match nearly anything."""
    if text.isascii():
        return list(map(_stem, _PLAIN_WORD.findall(text.lower())))
    found: list[str] = []
    for word in _WORD.finditer("".join(map(_in_word, folded(text)))):
        if word.lastgroup == "unspaced":
            found += _unspaced(word[0], asked)
        elif word.lastgroup == "korean":
            found += _korean(word[0], asked)
        elif word.lastgroup:
            found += _without_affixes(word[0], word.lastgroup, asked)
        else:
            found.append(_stem(word[0]))
    return found


@lru_cache(maxsize=65536)
def _in_word(char: str) -> str:
    """A space for any other. Unlike `\\w`, this keeps the vowel signs of Hindi, Thai and their kin."""
    return char if unicodedata.category(char)[0] in "LMN" else " "


@lru_cache(maxsize=65536)
def _stem(word: str) -> str:
    return _ENDING.sub("", word)


def _unspaced(run: str, asked: bool) -> Iterator[str]:
    """Pairs of characters stand in for words. An ideograph also means something alone."""
    yield from map("".join, pairwise(run))
    yield from _IDEOGRAPH.findall(run) if asked and len(run) > 1 else run


def _korean(word: str, asked: bool) -> Iterator[str]:
    """Particles and endings follow a word with no space, and compounds have none."""
    yield from map("".join, pairwise(word))
    if not asked or len(word) == 1 or _PARTICLE.fullmatch(word, 1):
        yield word[0]


def _without_affixes(word: str, script: str, asked: bool) -> list[str]:
    """Every reading, since a letter that looks like a prefix may belong to the word."""
    prefixes, suffixes = _AFFIXES[script]
    stems = [word]
    for length in range(1, _MAX_PREFIX + 1):
        prefix = prefixes.fullmatch(word[:length])
        if prefix and len(word) - length >= (3 if asked and not prefix.lastgroup else 2):
            stems.append(word[length:])
    bare = [stem.removesuffix(suffix) for stem in stems for suffix in suffixes if len(stem) - len(suffix) >= 3]
    if script == "arabic":  # a feminine ending is written as a t before a pronoun
        feminine = [stem[:-1] for stem in bare if stem.endswith("\u062a") and stem not in stems and len(stem) > 3]
        bare += [*feminine, *(stem + "\u0647" for stem in feminine)]
    return list(dict.fromkeys(stems + bare))
