"""Starting the work of a step that holds others: an agent's thread, a graph's frame or a map's items."""

from collections.abc import Mapping
from typing import Any

from threadline.journal import entries as e, tags
from threadline.journal.records import Message
from threadline.journal.values import as_text, clean, plain, same
from threadline.logic.engine import edits, maps
from threadline.logic.engine.draft import Code, Draft, user_code
from threadline.logic.engine.fitting import fitted_values
from threadline.logic.frames import Frame
from threadline.logic.programs import files
from threadline.logic.step import Step
from threadline.logic.typed import exact, hints, sent
from threadline.logic.typed.outside import own_json


def open(draft: Draft, step: Step) -> None:
    draft = draft.around(step)
    if step.traits.opens_map:
        maps.open(draft, step)
    elif step.traits.opens_frame:
        _open_frame(draft, step)
    else:
        _open_thread(draft, step)


def _given(code: Code, step: Step, what: str) -> Any:
    """What the step's own function makes of its graph's state, or of its item."""
    declared = code.step_of(step) if step.planned.map or step.traits.opens_frame else code.graph_step(step.name)
    with user_code(f'The {what} for step "{step.name}" failed'):
        subject = maps.item(code, step) if step.planned.map else code.graph.shape.state(fitted_values(code))
        return declared.function(subject)


def _open_thread(draft: Draft, step: Step) -> None:
    if step.planned.call_id is not None:
        agent, prompt = draft.tool(step).agent, draft.arguments(step)["request"]
    else:
        agent, prompt = draft.graph_step(step.name).agent, _given(draft, step, "prompt")
    with user_code(f'Step "{step.name}" can\'t start its agent'):
        if agent is None:
            raise TypeError("it is no longer an agent")
        form, attached, unfit = files.separate(prompt, own_json if step.planned.map else _json_or_text)
        if unfit:
            raise ValueError(unfit)
        text = as_text(form) if step.planned.map or attached else str(prompt)
        message = Message(role="user", content=clean(text), files=attached)
    draft.emit(e.ThreadOpened(step=step.id, agent=agent.name, message=message))


def _json_or_text(prompt: object) -> Any:
    try:
        return own_json(prompt)
    except Exception:  # a step's prompt needs no JSON form
        return str(prompt)


def _open_frame(draft: Draft, step: Step) -> None:
    graph, given = draft.step_of(step).graph, _given(draft, step, "input")
    assert graph
    with user_code(f'Graph "{graph.name}" can\'t take its input'):
        if isinstance(given, graph.shape.declared if hints.is_record(graph.shape.declared) else ()):
            given = sent.as_input(given)
        elif hints.is_record(type(given)):  # another class's defaults are values like any other
            given = exact.fields_of(given)
        if not isinstance(given, Mapping):
            raise TypeError(f"it must be a dict or a {graph.shape.declared.__name__}, not a {type(given).__name__}")
        bare = plain(given)
        blank = draft.inside(Frame(owner=step.id, graph=graph.name))
        entries = edits.first_input(blank, bare, sent.exact_form(given, bare))
        _check_validated_once(draft, blank, entries)
    draft.emit(e.FrameOpened(step=step.id, graph=graph.name))
    draft.inside(step.id).emit_all(entries)


def _check_validated_once(outer: Code, inner: Code, entries: list[e.Entry]) -> None:
    """A dict or a plain dataclass doesn't show whether it has been validated, so it would be again on each way."""
    shape, kind = inner.graph.shape, inner.graph.shape.declared
    validates_itself = hints.field_infos(kind) or hasattr(kind, "__post_init__")
    if validates_itself or not shape.typed.runs_code or kind not in outer.graph.shape.records:
        return
    values = {entry.field: tags.untagged(entry.value) for entry in entries if isinstance(entry, e.Changed)}
    for again in edits.first_input(inner, values, None):
        if isinstance(again, e.Changed) and not same(tags.untagged(again.value), values.get(again.field)):
            raise TypeError(
                f'both graphs have {kind.__name__}, whose validator would change "{again.field}" a second time. '
                "Make it a pydantic model"
            )
