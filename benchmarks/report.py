"""What a measure says about its readings."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Verdict:
    measure: str
    target: str
    figure: str
    met: bool | None  # None where a peer that it needs didn't run

    @property
    def word(self) -> str:
        return {True: "met", False: "**missed**", None: "not judged"}[self.met]


@dataclass(frozen=True)
class Report:
    verdicts: list[Verdict]
    text: str  # Markdown


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def filled(page: str, blocks: Mapping[str, str]) -> str:
    """Put each block between `<!-- NAME -->` and `<!-- /NAME -->`, with the blank lines that Markdown needs."""

    def block(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n\n{blocks[found[1]]}\n\n<!-- /{found[1]} -->" if found[1] in blocks else found[0]

    return re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", block, page, flags=re.DOTALL)


def spread(values: Iterable[float], digits: int = 1, unit: str = "") -> str:
    """The median, then the least and the most."""
    values = list(values)
    middle = f"{median(values):,.{digits}f}{unit}"
    return middle if len(values) == 1 else f"{middle} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def ratios(tops: Iterable[float], bottoms: Iterable[float]) -> list[float]:
    """Repeat by repeat, so that both sides of a ratio met the same machine."""
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]


def size(count: float) -> str:
    unit, scale = next((pair for pair in (("GB", 1e9), ("MB", 1e6)) if abs(count) >= pair[1]), ("kB", 1e3))
    return f"{count / scale:,.{0 if abs(count) >= 100 * scale else 1}f} {unit}"
