"""Which format a record needs, and reading what other releases wrote. docs/format.md has the rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin

from threadline.errors import NewerFormat
from threadline.journal import tags
from threadline.journal.records import Record

Document = dict[str, Any]

SIGNAL_STAMP = "$format"  # the key in a signal's payload
_VALUE_FIELDS = ("value", "delta", "default", "default_value")
_FIRST_SIGNALS = ("message", "start", "approve", "reject", "answer", "edit", "fork", "resume", "cancel")
_FIRST_SIGNALLED = ("Forked", "Resumed", "Cancelled", "Ignored", "Received", "TurnStarted", "Edited", "Decided")


@dataclass(frozen=True)
class Format:
    """What a format adds to the one before.

    adds: its features, each of which an older release would misread. They are named as in "Waited" (a record),
        "OpenAsk.count" (a field that isn't at its default), "Planned.kind=map" (a value of a field),
        "signal notify" and "signal approve.roles".
    upgrade: turns an entry of the format before into one of this. It must leave alone what is right already,
        since a new entry that uses no feature of this format is stamped with an older one.
    """

    adds: frozenset[str] = frozenset()
    upgrade: Callable[[Document], Document] | None = None


FORMATS: dict[int, Format] = {
    1: Format(),
    2: Format(
        adds=frozenset(
            {"Changed.delta", "Finished.delta", "WriteKept", "KeptWritesMerged", "Late"}
            | {"Finished.goto=(end of branch)", "signal resume.pause_before", "signal resume.pause_after"}
            | {"Attempted.task_queue", "Attempted.calls", "Fault.began", "Attempted.batch", "Attempted.work"}
            | {"Edited.replaces", "Finished.fields", "Asked.exact", "Decided.exact", tags.FEATURE}
            | {f"signal {name}.exact" for name in ("start", "edit", "fork", "answer", "approve")}
            # Frames and maps
            | {f"{name}.frame" for name in ("AnswerWritten", "Asked", "Changed", "Migrated", "Planned", "Routed")}
            | {"FrameOpened", "MapOpened", "Planned.map", "Planned.index", "Failed.partial", "OpenAsk.place"}
            | {"Definition.graphs", "StepSpec.graph", "StepSpec.maps"}
            | {f"Planned.kind={kind}" for kind in ("map", "item", "subgraph", "undo")}
            | {f"Settled.cause={cause}" for cause in ("graph", "map", "aborted", "failed")}
            | {"Reset", "Resumed.skip", "signal resume.skip"}
            # Undo and recorded calls
            | {"Called", "OpenAsk.call"}
            | {"Aborted", "Undone", "Planned.undoes", "Finished.abort", "StepSpec.undo", "StepSpec.on_error"}
            # Events and sleep
            | {"Notified", "EventRefused", "Decided.event", "OpenAsk.event", "signal notify"}
            | {"OpenAsk.kind=event", "OpenAsk.kind=sleep"}
            | {f"Question.{name}" for name in ("kind", "event", "until", "is_result", "approvers", "covers")}
            # Approvers
            | {"Approvers", "AskDecision", "Voted", "Escalated", "Decided.roles", "ToolSpec.approvers"}
            | {f"OpenAsk.{name}" for name in ("count", "roles", "approvals", "covers")}
            | {"OpenAsk.escalate_at", "OpenAsk.escalate_to", "OpenAsk.escalated"}
            | {"OpenAsk.cause=amended", "OpenAsk.cause=changed"}
            | {f"signal {name}.roles" for name in ("approve", "reject", "answer")}
            # Conversations
            | {"Attachment", "Message.files", "Finished.files", "OpenAsk.by_message"}
            | {"HandedOff", "Settled.cause=handoff", "Planned.kind=check", "Finished.blocked", "Fault.told"}
            | {f"Definition.{name}" for name in ("handoffs", "check_input", "check_output", "on_tool_error")}
            | {"Joined", "Received.if_busy", "Received.answers", "Received.history"}
            | {"Cancelled.interrupted", "Faulted.kept", "signal message.if_busy", "signal message.history"}
            # Hosted programs
            | {"Definition.host", "Given", "Saved", "Stopped", "Planned.kind=host", "Planned.kind=pause"}
            | {"InlineCall", "Planned.inline", "Attempted.within", "Finished.saved", "Fault.raised", "signal import"}
            # Teams
            | {"Opened.labels"}
            | {f"{name}.{key}" for name in _FIRST_SIGNALLED for key in ("verified", "traceparent")}
            | {f"signal {name}.{key}" for name in _FIRST_SIGNALS for key in ("verified", "traceparent", "labels")}
        )
    ),
}


def latest() -> int:
    """The highest format that this release reads."""
    return max(FORMATS)


def features(value: object) -> list[str]:
    """Those that a record, or a collection of records, uses. Users' own values use none but tags."""
    used: list[str] = []
    records = list(_members(value))
    for record in records:
        if isinstance(record, Record):
            used.append(type(record).__name__)
            records += record.embedded()
            given = record.__dict__
            for name, feature, default, has_choices, has_records in _fields(type(record)):
                if (item := given[name]) is not default and item != default:
                    used.append(feature)
                    if has_choices:
                        used += (f"{feature}={choice}" for choice in _members(item))
                    if has_records:
                        records += _members(item)
                    if name in _VALUE_FIELDS and tags.has_tags(item):
                        used.append(tags.FEATURE)
    return used


def signal_features(name: str, payload: Mapping[str, Any]) -> Iterator[str]:
    yield f"signal {name}"
    for key, value in payload.items():
        yield f"signal {name}.{key}"
        if isinstance(value, str) and len(value) <= 64:  # a longer one is text, and no choice
            yield f"signal {name}.{key}={value}"


def _members(value: object) -> list[object]:
    if isinstance(value, (list, tuple, dict)):
        return [member for item in (value.values() if isinstance(value, dict) else value) for member in _members(item)]
    return [value]


@cache
def _fields(model: type[Record]) -> list[tuple[str, str, Any, bool, bool]]:
    """For each field: its name, its feature, its default, whether its type has a Literal, and whether a record."""
    found = []
    for name, field in model.model_fields.items():
        parts = [field.annotation]
        for part in parts:
            parts += get_args(part)
        has_choices = any(get_origin(part) is Literal for part in parts)
        has_records = any(isinstance(part, type) and issubclass(part, Record) for part in parts)
        found.append((name, f"{model.__name__}.{name}", field.default, has_choices, has_records))
    return found


def newer_features(used: Iterable[str]) -> dict[str, int]:
    """Those of the features that came after the first format, each with its own."""
    listed = list(used)
    newer = ((number, format.adds) for number, format in FORMATS.items() if number > 1)
    return {feature: number for number, adds in newer for feature in listed if feature in adds}


def lowest(used: Iterable[str]) -> int:
    """The lowest format that has all these features."""
    return max(newer_features(used).values(), default=1)


def needed_by(value: object) -> int:
    """The lowest format that reads a record, or a collection of records, rightly."""
    return lowest(features(value))


def stamp(number: int) -> Document:
    """The key to put in a record's JSON. Format 1 has none, except in a checkpoint."""
    return {"format": number} if number > 1 else {}


def require(number: int, what: str) -> None:
    if number > latest():
        raise NewerFormat(
            f"{what} in format {number}, and this threadline reads up to format {latest()}. Upgrade threadline."
        )


def upgraded(entries: list[Document], number: int) -> list[Document]:
    """Entries that were stamped with a format, as the latest has them."""
    for later, format in sorted(FORMATS.items()):
        if later > number and format.upgrade:
            entries = [format.upgrade(entry) for entry in entries]
    return entries
