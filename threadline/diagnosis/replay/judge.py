"""What counts as a difference between a record and its replay."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from threadline.diagnosis.transcript import Line, flatten
from threadline.journal.values import fingerprint
from threadline.logic.programs.agent import Agent
from threadline.logic.programs.program import Program

# The causes of asks. A breakpoint or a lost worker was an accident of that run.
REPLAYED_ASKS = ("rule", "stale_read", "step", "limit", "amended", "changed")


class Judge:
    """A live model never repeats its wording, so unless `strict` only what it does is judged."""

    def __init__(self, program: Program, strict: bool, ignore: Collection[str]) -> None:
        self._agents = {p.name: p for p in (program, *program.agents.values()) if isinstance(p, Agent)}
        self._strict, self._ignore = strict, ignore

    def call(self, agent: str | None, name: str, arguments: dict[str, Any] | None) -> str:
        """Equal for two calls that are the same, also where only one spells out a default."""
        tool = self._agents[agent].tools.get(name) if agent in self._agents else None
        if arguments is None or (tool and tool.agent and not self._strict):
            return name
        if tool:
            with suppress(Exception):  # the engine tells the model what is wrong with them
                arguments = tool.parameters.complete(arguments)
        judged = {key: value for key, value in arguments.items() if f"{name}.{key}" not in self._ignore}
        return f"{name} {fingerprint(_numbers(judged))}"

    def turn(self, lines: Iterable[Line]) -> list[tuple[str, Line]]:
        """The lines that count, each with what must be equal. The order of one reply's calls doesn't."""
        ordered = flatten(lines, lambda line: self.call(line.note, line.name, line.value))
        return [(f"{line.place} {line.kind} {key}", line) for line in ordered if (key := self._key(line)) is not None]

    def _key(self, line: Line) -> str | None:
        is_free = line.worded and not self._strict
        match line.kind:
            case "call":
                return self.call(line.note, line.name, line.value)
            case "handoff":
                return line.name
            case "verdict" if not is_free:
                return f"{line.name} {line.value}"
            case "verdict" if line.note != "aside":  # whether a model says anything beside its calls is wording
                return f"{line.name} {line.note}"
            case "step" | "undo":
                return f"{line.name} {line.value}"
            case "item":
                return line.name if is_free else f"{line.name} {fingerprint(line.value)}"
            case "abort" if line.place or line.under:  # with nothing to undo, the session's is just a cancel
                return ""
            case "result":
                return f"{line.name} {line.note}"
            case "ask" | "wait" if line.note in REPLAYED_ASKS:
                approvers = (line.value["approvers"], line.value["roles"]) if isinstance(line.value, dict) else ""
                return f"{line.name} {line.note} {approvers}"
            case "assistant":
                return line.value if self._strict else "" if line.note == "final" else None
            case "change" if line.note and not is_free:
                return f"{line.name} {fingerprint(line.value)}"
        return None


def _numbers(value: Any) -> Any:
    """120 and 120.0 are one number."""
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
