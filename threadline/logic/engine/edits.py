"""Checking what a person wants to set, for `edit`, `fork` and a graph's input."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from threadline.errors import Refused, explain
from threadline.journal import changes, entries as e, tags
from threadline.journal.records import Message
from threadline.journal.values import same
from threadline.logic.chat_form import check_pairing
from threadline.logic.engine import fitting, mending, migration, results, savepoints, writes
from threadline.logic.engine.closing import open_calls
from threadline.logic.engine.draft import Code, Draft, Stop, refusing
from threadline.logic.engine.old_writes import Carrier, Stranded
from threadline.logic.hosting import OTHER_VALUES
from threadline.logic.programs import assigning, files, merging
from threadline.logic.programs.hidden import Path
from threadline.logic.programs.shape import Misfit, Write


def edit_changes(draft: Draft, edited: e.Edited, wanted: dict[str, Any], exact: Any) -> list[e.Entry]:
    """`edited`, and the entries that set these fields with no reducer. Raises Refused."""
    state = draft.state
    with refusing(f'Session "{state.session}" can\'t take this edit'):
        if state.is_hosted:
            return [edited, *_hosted_changes(draft, dict(wanted))]
        if state.kind == "agent":
            changed = (_agent_change(draft, name, value) for name, value in wanted.items() if name != "agent")
            return [edited, *changed, *(_handoff(draft, wanted["agent"]) if "agent" in wanted else ())]
        return _graph_changes(draft, edited, draft.graph.shape.named(wanted), exact)


def _hosted_changes(draft: Draft, wanted: dict[str, Any]) -> list[e.Entry]:
    """The framework's own state takes the edit, and what readers see follows from that."""
    state, entries = draft.state, list[e.Entry]()
    messages, shown = None, state.values
    if state.kind == "agent":
        if unknown := sorted(wanted.keys() - {"messages", "context", OTHER_VALUES}):
            raise Refused(f'its state has no field "{unknown[0]}" (it has messages, context, {OTHER_VALUES})')
        entries += [_agent_change(draft, "context", wanted["context"])] if "context" in wanted else []
        if "messages" in wanted:
            _check_conversation(draft, wanted["messages"])
            messages = [Message.model_validate(message) for message in wanted["messages"]]
            messages = None if messages == state.threads[e.MAIN].messages else messages
        wanted, shown = wanted.get(OTHER_VALUES, {}), state.values.get(OTHER_VALUES, {})
        if not isinstance(wanted, dict):
            raise Refused(f"{OTHER_VALUES} must be a JSON object")
    # What comes back as `state()` gave it may be only the view of an object, and must not take its place.
    values = {name: value for name, value in wanted.items() if name not in shown or not same(shown[name], value)}
    if messages is None and not values:
        return entries
    if state.hosting.saved is None or state.hosting.imported:
        raise Refused("its framework has saved nothing to edit yet")
    if state.active and state.hosting.begins:
        raise Refused("its framework hasn't taken in this turn yet. Choose the checkpoint before or after")
    savepoint = draft.hosted.adapter.edit(state.hosting.saved, messages, values)
    if messages is None and state.kind == "agent":  # what the framework is yet to be given stays
        unknown_to_it = state.threads[e.MAIN].messages[state.hosting.known :]
        entries += [e.Given(messages=unknown_to_it)] if unknown_to_it else []
    return [*savepoints.entries(draft, savepoint, None), *entries]


def _graph_changes(draft: Draft, edited: e.Edited, given: dict[str, Any], exact: Any) -> list[e.Entry]:
    state, shape = draft.state, draft.graph.shape
    wanted = _without_hidden(draft, given)
    migrates = not shape.matches(state.fields)
    migrate: migration.Migrate = partial(migration.migrated, draft) if migrates else dict
    values = before = migration.to_migrate(draft, state.values) if migrates else state.values
    with suppress(Stop):  # an edit may be the repair for a state that no migration fits
        values = migrate(values)
    wanted = shape.simplest(values, wanted, exact, keep=True)
    # What comes back as `state()` gave it has been validated.
    new = [name for name, form in wanted.items() if name not in values or not same(tags.untagged(values[name]), form)]
    wanted |= {name: values[name] for name in wanted if name not in new}
    kept = migration.to_keep(draft, migrate, before, values, wanted)
    entries: list[e.Entry] = [edited.model_copy(update={"replaces": _stranded_updates(draft, values, wanted)})]
    if migrates:
        entries.append(e.Migrated(fields=fitting.defined_fields(draft)))
        unchecked = values if state.fields is None else ()
        entries += fitting.assignments(draft, values | wanted, "edit", kept, {*new, *unchecked})
    else:
        entries += assigning.assign(shape, state.values, values | wanted, "edit", kept, new)
    entries += [e.AnswerWritten(ask=id) for id in _unwritable_answers(draft, values, wanted)]
    if replaced := _replaced_writes(draft, values, given):
        entries.append(e.KeptWritesMerged(fields=replaced))
    if any(state.steps[id].opened for id in state.round):
        after = changes.detached(state.values)
        for change in (entry for entry in entries if isinstance(entry, e.Changed)):
            changes.apply(after, change)
        entries += mending.after_edit(draft, after)
    return entries


def _stranded_updates(draft: Draft, values: dict[str, Any], fields: Collection[str]) -> list[str]:
    """The fields of the round's updates that have failed the session, and that this edit is the way out for."""
    state, replaced = draft.state, list[str]()
    if not state.error or not all(state.steps[id].result for id in state.round):
        return replaced
    replaced += results.unfit(draft, values, fields)
    while True:
        try:
            writes.merge(draft, values, [w for w in results.of_round(draft) if w.field not in replaced])
        except Stranded as stranded:
            if stranded.is_replaced_by(fields):
                replaced.append(stranded.field)
                continue
        except Exception:  # a fault of today's code, which a deploy mends
            pass
        return replaced


def _replaced_writes(draft: Draft, values: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """An edit of a field replaces the writes that were kept for it. The whole state does so only where it differs."""
    saved, replaced = tags.untagged(draft.state.values), []
    whole = given.keys() >= saved.keys()
    edited = {name for name, value in given.items() if not (whole and value == saved.get(name))}
    for write in writes.of_kept(draft):
        carrier = Carrier(draft, values, [write])
        try:
            carrier.carry()
        except Stranded as stranded:
            if stranded.is_replaced_by(edited):
                replaced.append(write.field)
        else:
            if edited & carrier.targets[write.field]:
                replaced.append(write.field)
    return list(dict.fromkeys(replaced))


def _without_hidden(draft: Draft, given: dict[str, Any]) -> dict[str, Any]:
    """`state()` has the fields that today's model lacks, so they may come back, but only as they are."""
    shape, saved = draft.graph.shape, draft.state.values
    known = {k: v for k, v in given.items() if k in shape.fields or k not in saved or v != tags.untagged(saved[k])}
    shape.check_known(known)
    return known


def _unwritable_answers(draft: Draft, values: dict[str, Any], fields: Collection[str]) -> Iterator[str]:
    """An answer that was taken unchecked, or before a deploy, may not fit its field. An edit then replaces it."""
    shape = draft.graph.shape
    for ask, value in draft.frame.answered():
        write = writes.of_answer(draft, ask, value)
        try:
            if not shape.matches(write.model):
                Carrier(draft, values, [write]).carry()
            elif write.field in fields:
                shape.check_update(values, {write.field: shape.as_update(write.field, value)})
        except Stranded as stranded:
            if stranded.is_replaced_by(fields):
                yield ask.id
        except Misfit:
            yield ask.id


def input_changes(draft: Draft, given: dict[str, Any], exact: Any) -> list[e.Entry]:
    """A first input fills the state. A later one is merged into it like a step's update."""
    state = draft.state
    if state.is_hosted:
        with refusing(f'Session "{state.session}" can\'t take this input'):
            draft.hosted.adapter.check_input(given)
        return [e.Given(input=given)]
    if draft.found is None and not state.turns:  # kept as it is, and checked once a worker has the graph
        unchecked = exact if isinstance(exact, dict) else given
        return [e.Changed(field=name, op="set", value=value, writer="input") for name, value in unchecked.items()]
    with refusing(f'Session "{state.session}" can\'t take this input'):
        shape = draft.graph.shape
        if not state.values:
            return first_input(draft, given, exact)
        given = _without_hidden(draft, shape.named(given))
        fitting.fit(draft)
        unwritten = {name for name, paths in state.defaults.items() if (name,) in paths} - shape.reducers.keys()
        given = {name: value for name, value in given.items() if name not in unwritten or value != state.values[name]}
        given = shape.simplest(state.values, given, exact)
        return list(merging.merge(shape, state.values, [Write("input", given, _saved_keys(draft, given))]))


def first_input(code: Code, given: dict[str, Any], exact: Any) -> list[e.Entry]:
    shape = code.graph.shape
    shape.check_known(given := shape.named(given))
    given = shape.simplest({}, given, exact)
    return [e.Migrated(fields=fitting.defined_fields(code)), *assigning.assign(shape, {}, given, "input", (), given)]


def _saved_keys(draft: Draft, given: dict[str, Any]) -> list[Path]:
    """Nested keys that today's model lacks, and that came with the input from `state()`."""
    saved = draft.state.values
    return [path for path in migration.to_keep(draft, dict, saved, saved, given) if path[0] in given] if given else []


def _handoff(draft: Draft, agent: Any) -> list[e.HandedOff]:
    state, team = draft.state, [member.name for member in draft.program.team()]
    if agent not in team:
        raise Refused(f"agent must be one of those that can have this conversation: {', '.join(team)}")
    stays = agent == state.agent and not state.threads[e.MAIN].next_agent
    if not stays and any(not step.traits.background for step in state.children(e.MAIN)):
        raise Refused(f"{state.agent} is in the middle of a step. Let the turn end, or cancel it")
    return [] if stays else [e.HandedOff(agent=agent)]


def _agent_change(draft: Draft, name: str, value: Any) -> e.Changed:
    if name == "messages":
        _check_conversation(draft, value)
    elif name != "context":
        raise Refused(f'an agent\'s state has no field "{name}" (it has messages, context, agent)')
    elif not isinstance(value, dict):
        raise Refused("context must be a JSON object")
    return e.Changed(field=name, op="set", value=value, writer="edit")


def _check_conversation(draft: Draft, value: Any) -> None:
    """It also gives back their data to files that come as the page and the terminal show them."""
    if not isinstance(value, list):
        raise Refused("messages must be a list")
    messages: list[Message] = []
    thread = draft.state.threads[e.MAIN]
    whole = {files.abridged_data(file): file.data for message in thread.messages for file in message.files}
    for index, item in enumerate(value):
        try:
            message = Message.model_validate(item, extra="forbid")
            for file in item.get("files", ()):
                file["data"] = whole.get(file["data"], file["data"])
            message = Message.model_validate(item) if message.files else message
            files.check(message.files)
        except ValueError as error:
            problem = explain(error) if isinstance(error, ValidationError) else error
            raise Refused(f"message {index} is not valid ({problem})") from None
        if message.files and message.role == "assistant":
            raise Refused(f"message {index} has files, which only a user's message or a tool's result can have")
        messages.append(message)
    calls_are_open = bool(thread.calls or (draft.state.is_hosted and open_calls(thread.messages)))
    check_pairing(enumerate(messages), may_end_open=calls_are_open)
    if thread.held and draft.state.active:
        raise Refused(
            "a message waits for its check, and would follow these. Resume or cancel first, "
            "or fork from after the check"
        )
    if calls_are_open:
        if not messages or messages[-1].tool_calls != thread.messages[-1].tool_calls:
            raise Refused("the last message's calls are still open and must stay as they are. Decide them first")
    elif draft.state.active and not messages:
        raise Refused("a turn is under way, so the conversation can't be empty")
