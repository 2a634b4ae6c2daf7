"""Setting a graph's state whole, for an input, an edit or a migration."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from threadline.journal import tags
from threadline.journal.entries import Changed
from threadline.journal.values import fingerprint, same
from threadline.logic.programs import hidden
from threadline.logic.programs.hidden import Path
from threadline.logic.programs.shape import Shape, Values
from threadline.logic.typed import editing
from threadline.logic.typed.exact import inside
from threadline.logic.typed.fields import Absent
from threadline.logic.typed.outside import MISSING


def assign(
    shape: Shape, values: Values, wanted: Values, writer: str, kept: Collection[Path] = (), given: Collection[str] = ()
) -> list[Changed]:
    """The effects that make the state equal `wanted`, with defaults for the fields that it lacks.

    Of the keys that the model lacks, only those that are `kept` stay. The fields that are `given` come from
    outside. The others were saved, or made by a migration from what was.
    """
    with shape.fitting():
        after = _assigned(shape, shape.known(values), shape.known(hidden.without(dict(wanted), kept)), given, values)
    hidden.put_back(dict(wanted), kept, after)
    # Putting a key back may move it, which is no change.
    holders = {str(path[0]) for path in kept} & values.keys() & after.keys()
    moved = {name for name in holders if fingerprint(values[name]) == fingerprint(after[name])}
    return [Changed(field=name, op="remove", writer=writer) for name in values if name not in after] + [
        Changed(field=name, op="set", value=after[name], writer=writer)
        for name in after
        if name in shape.fields or (name,) in kept
        if name not in values or not (name in moved or same(values[name], after[name]))
    ]


def _assigned(
    shape: Shape, before: Values, wanted: Values, given: Collection[str], everything: Values
) -> dict[str, Any]:
    typed = shape.typed
    saved, new = {name: form for name, form in wanted.items() if name not in given}, dict[str, Any]()
    for name, form in wanted.items():
        if name in given:
            value, valid = typed.incoming(name, form, saved)
            if not valid and (edited := inside(name, _edited, shape, name, form, before)) is not MISSING:
                value, valid = edited, True
            saved |= {name: typed.save(name, value, saved)} if valid else {}
            new |= {} if valid else {name: value}
        elif not any(same(form, other) for other in everything.values()) and _settles(shape, name, form, saved):
            new[name] = typed.forms[name].restore(saved.pop(name))
    for name, field in shape.model.model_fields.items():
        if name not in wanted and not field.is_required() and not field.default_factory:
            default = field.get_default()
            if name in typed.tidied_defaults or (default is not Absent and not typed.forms[name].holds(default)):
                new[name] = default  # a validator may be there to convert it
    state = typed.validate(new, saved)
    after = saved | typed.save_all(state, [name for name in shape.fields if name not in saved], saved)
    return typed.save_all(typed.load(after), shape.fields, after)


def _settles(shape: Shape, name: str, form: Any, saved: Values) -> bool:
    """Whether validating what a migration made is safe: it may be in the form that validation gives already."""
    if tags.has_tags(form):
        return False
    with suppress(Exception):
        once = shape.typed.outcome(name, form, saved)
        with suppress(Exception):
            return same(shape.typed.outcome(name, once, saved), once)
        return False
    return True  # so that the validator's refusal is reported


def _edited(shape: Shape, name: str, given: Any, before: Values) -> Any:
    typed = shape.typed
    try:
        shown = tags.untagged(typed.save(name, old := typed.value(name, before[name], before), before))
    except Exception:  # it has no value yet, or an older model's
        return MISSING
    return editing.edited(typed, name, old, shown, given, before)
