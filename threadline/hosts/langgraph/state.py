"""A graph's channels as a session's conversation and values: reading them, giving input, and editing them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langgraph.channels import BaseChannel, LastValue, UntrackedValue
from langgraph.constants import END, START
from langgraph.pregel import Pregel
from langgraph.pregel._checkpoint import channels_from_checkpoint, empty_checkpoint
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from threadline.errors import DefinitionError
from threadline.hosts.langgraph import messages, pending
from threadline.hosts.langgraph.notes import Notes
from threadline.hosts.langgraph.saver import Place, Record, Saver, encode_channel
from threadline.journal.records import Message
from threadline.logic.programs.adapter import Savepoint

AnyGraph = Pregel[Any, Any, Any, Any]
Channels = Mapping[str, BaseChannel[Any, Any, Any]]


@dataclass(frozen=True)
class View:
    messages: Sequence[Message]
    values: Mapping[str, Any]

    def savepoint(self, saved: Any, next: Sequence[str]) -> Savepoint:
        return Savepoint(saved, self.messages, self.values, tuple(next))


class State:
    def __init__(self, name: str, graph: AnyGraph, converses: bool | None) -> None:
        self._name, self._graph = name, graph
        builder = getattr(graph, "builder", None)
        self._input_schema = builder.input_schema if builder else None
        self._inputs: list[str] | None  # None for an @entrypoint, which takes anything
        if builder:
            self._inputs = list(builder.schemas[builder.input_schema])
        else:
            self._inputs = None if isinstance(graph.input_channels, str) else list(graph.input_channels)
        takes_messages = "messages" in (self._inputs or ())
        self.converses = takes_messages if converses is None else converses
        if "__root__" in graph.channels:
            raise DefinitionError(f'The state of "{name}" has no named channels. Use a TypedDict, like MessagesState.')
        if self.converses and not takes_messages:
            raise DefinitionError(f'"{name}" can\'t converse, since its input has no `messages` channel.')
        names = graph.stream_channels_asis
        self.fields: Channels = {
            name: channel
            for name in ([names] if isinstance(names, str) else names)
            if isinstance(channel := graph.channels[name], BaseChannel)
            and not (isinstance(channel, UntrackedValue) or name == END or (self.converses and name == "messages"))
        }

    def channels(self, saver: Saver, place: Place) -> Channels:
        found = saver.get_tuple(place.config())
        checkpoint, config = (found.checkpoint, found.config) if found else (empty_checkpoint(), None)
        return channels_from_checkpoint(self._graph.channels, checkpoint, saver=saver, config=config)[0]

    def view(self, channels: Channels) -> View:
        values = {name: messages.shown(channels[name].get()) for name in self.fields if channels[name].is_available()}
        return View(
            messages.conversation(_conversation(channels) + _arriving(channels)) if self.converses else (), values
        )

    def input(self, given: Mapping[str, Any], added: Sequence[Message], saver: Saver, place: Place) -> dict[str, Any]:
        input = dict(given)
        for name in input.keys() & self.fields.keys():
            with suppress(ValueError):  # LangGraph checks no input but a pydantic model's
                input[name] = self._typed(name, input[name])
        if self.converses:
            has_reducer = not isinstance(self._graph.channels["messages"], LastValue)
            earlier = [] if has_reducer else _conversation(self.channels(saver, place))
            input["messages"] = [*earlier, *input.get("messages", ()), *map(messages.theirs, added)]
        return input

    def check_input(self, given: Mapping[str, Any]) -> None:
        if self._inputs is not None:
            self._check_names(given, self._inputs)
        if isinstance(self._input_schema, type) and issubclass(self._input_schema, BaseModel):
            try:
                self._input_schema.model_validate(given)
            except ValidationError as error:
                # What is missing may be in the state from an earlier turn.
                if any(problem["type"] != "missing" or len(problem["loc"]) > 1 for problem in error.errors()):
                    raise

    def _check_names(self, given: Mapping[str, Any], known: Sequence[str]) -> None:
        if unknown := [name for name in given if name not in known]:
            raise ValueError(f'"{self._name}" has no field "{unknown[0]}". It has: {", ".join(known) or "none"}.')

    def _typed(self, name: str, value: Any) -> Any:
        """JSON as the objects that the channel is declared to hold. Raises ValueError."""
        try:
            typed = TypeAdapter(self.fields[name].ValueType).validate_python(value)
        except PydanticUserError:  # a type that pydantic can't make
            return value
        # Validating would also drop the keys that a TypedDict doesn't declare.
        return value if _is_json(typed) else typed

    def edit(self, saved: Any, wanted: Sequence[Message] | None, values: Mapping[str, Any]) -> Savepoint:
        """The checkpoint keeps its id, and so its tasks, with what they have done."""
        self._check_names(values, list(self.fields))
        if wanted is not None and not self.converses:
            raise ValueError(f'"{self._name}" has no conversation.')
        saver, place = Saver(history=False), Place("", "")
        if saved is None:
            saver.put(place.config(), empty_checkpoint(), {"source": "update", "step": -1, "parents": {}}, {})
        else:
            saver.load(place.thread, saved)
        changes = {}
        for name, value in values.items():
            try:
                changes[name] = self._typed(name, value)
            except ValidationError as error:
                raise ValueError(f'"{name}" can\'t be that: {error.errors()[0]["msg"]}.') from None
        record = saver.record(place)
        assert record
        writes = saver.writes(place, record)
        if wanted is not None:
            before = _conversation(self.channels(saver, place))
            after = changes["messages"] = messages.rewritten(before, wanted)
            record, writes = pending.without_gone_calls(self._graph.nodes, record, writes, before, after)
        saver.replace(place, _with_values(record, changes), writes)
        edited = Notes.model_validate((saved or {}).get("notes", {}))
        for question in edited.questions.values():
            question.changes = 0  # so that a date which this sets isn't taken for the clock's
        notes = edited.model_dump(exclude_defaults=True)
        view = self.view(self.channels(saver, place))
        return view.savepoint(saver.dump(place.thread) | {"notes": notes}, notes.get("next", ()))


def _conversation(channels: Channels) -> list[Any]:
    held = channels["messages"].get() if channels["messages"].is_available() else None
    return list(held or ())


def _arriving(channels: Channels) -> list[Any]:
    """The input is still on its way in if the graph's first router has paused."""
    given = channels[START].get() if START in channels and channels[START].is_available() else None
    added = given.get("messages") if isinstance(given, dict) else None
    if not isinstance(added, list):
        return []
    return added[len(_conversation(channels)) :] if isinstance(channels["messages"], LastValue) else added


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    return all(map(_is_json, value)) if type(value) is list else type(value) in (str, int, float, bool, type(None))


def _with_values(record: Record, changes: Mapping[str, Any]) -> Record:
    versions = record["checkpoint"]["channel_versions"]
    return {
        **record,
        "checkpoint": record["checkpoint"] | {"channel_versions": dict.fromkeys(changes, 1) | versions},
        "values": record["values"] | {name: encode_channel(name, value) for name, value in changes.items()},
        "replay": {name: writes for name, writes in record["replay"].items() if name not in changes},
    }
