"""`definition_changed`: a session went on under other instructions, model, tools or steps than it began with."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from threadline.diagnosis.findings import Finding
from threadline.diagnosis.journal import Journal, excerpt
from threadline.journal import entries as e
from threadline.journal.records import Definition, StepSpec, ToolSpec
from threadline.journal.values import brief
from threadline.logic.programs import spelling

Change = tuple[str, dict[str, Any]]  # in words, and as evidence


def definition_changes(journal: Journal) -> Iterator[Finding]:
    earlier: e.Defined | None = None
    for event in journal.events:
        if not isinstance(entry := event.entry, e.Defined):
            continue
        if earlier and (changes := list(_changes(earlier.definition, entry.definition))):
            yield journal.finding(
                "definition_changed",
                event,
                f"The program changed in mid-session: {brief('; '.join(words for words, _ in changes), 400)}.",
                before=earlier.version,
                after=entry.version,
                changes=[evidence for _, evidence in changes],
            )
        earlier = entry


def _changes(old: Definition, new: Definition, prefix: str = "") -> Iterator[Change]:
    if old.instructions != new.instructions:
        was, now = ((side.instructions or "").splitlines() for side in (old, new))
        diff = [line for line in list(difflib.unified_diff(was, now, lineterm="", n=0))[2:] if line[0] != "@"]
        yield f"{prefix}instructions changed", {"what": f"{prefix}instructions", "diff": excerpt("\n".join(diff))}
    if old.model != new.model:
        yield f"{prefix}model {old.model} became {new.model}", _evidence(f"{prefix}model", old.model, new.model)
    for option in ("check_input", "check_output", "on_tool_error"):
        if (before := getattr(old, option)) != (after := getattr(new, option)):
            how = (
                f"{before} became {after}"
                if before and after
                else f"{before} was removed"
                if before
                else f"{after} was added"
            )
            yield f"{prefix}{option} {how}", _evidence(prefix + option, before, after)
    respelled = spelling.may_be_respelled(old.fields, new.fields)
    for name, what in (("settings", "settings"), ("output", "output type"), ("fields", "state fields")):
        if (before := getattr(old, name)) != (after := getattr(new, name)) and not (name == "fields" and respelled):
            yield f"{prefix}{what} changed", _evidence(prefix + what, before, after)
    yield from _parts(f"{prefix}tool", old.tools, new.tools)
    yield from _parts(f"{prefix}step", old.steps, new.steps)
    parts = {(part.kind, part.name): part for part in (*old.agents, *old.graphs)}
    for part in (*new.agents, *new.graphs):
        if earlier := parts.get((part.kind, part.name)):  # one that came or went shows as a tool or a step
            yield from _changes(earlier, part, f"{part.kind} {part.name}'s ")


def _parts(noun: str, old: Sequence[ToolSpec | StepSpec], new: Sequence[ToolSpec | StepSpec]) -> Iterator[Change]:
    before, after = ({part.name: part.model_dump() for part in parts} for parts in (old, new))
    for name in before | after:
        what, was, now = f"{noun} {name}", before.get(name), after.get(name)
        if was is None or now is None:
            yield f"{what} was {'added' if now else 'removed'}", _evidence(what, was, now)
        elif keys := [key for key in now if was[key] != now[key]]:
            yield (
                f"{what} changed its {', '.join(keys)}",
                _evidence(what, *({k: s[k] for k in keys} for s in (was, now))),
            )


def _evidence(what: str, before: Any, after: Any) -> dict[str, Any]:
    return {"what": what, "before": excerpt(before), "after": excerpt(after)}
