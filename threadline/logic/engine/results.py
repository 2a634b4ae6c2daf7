"""What the finished steps of a round write: their updates, and the results of agents, subgraphs and maps."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from threadline.journal import tags
from threadline.logic.engine import migration, writes
from threadline.logic.engine.draft import Code, Stop, user_code
from threadline.logic.engine.fitting import fitted_values
from threadline.logic.frames import FanOut, Frame
from threadline.logic.programs import items
from threadline.logic.programs.spelling import Fields
from threadline.logic.snapshots import Pending
from threadline.logic.step import Step
from threadline.logic.typed.exact import tagged


def of_round(code: Code) -> list[Pending]:
    """Those of the steps that have a result."""
    steps = (code.state.steps[id] for id in code.frame.round)
    return [write for step in steps if step.result for write in _writes(code, step)]


def unfit(code: Code, values: dict[str, Any], fields: Collection[str]) -> list[str]:
    """Those of the fields that can't take the result of the round's subgraph or map."""
    found = []
    for step in (code.state.steps[id] for id in code.frame.round):
        declared = code.graph.steps.get(step.name)
        if (
            (step.traits.opens_map or step.traits.opens_frame)
            and declared
            and declared.into
            and declared.into in fields
        ):
            try:
                writes.merge(code, values, _writes(code, step))
            except Exception:
                found.append(declared.into)
    return found


def _writes(code: Code, step: Step) -> list[Pending]:
    if not step.traits.holds_steps:
        return step.writes()
    assert step.result
    shape, into = code.graph.shape, code.graph_step(step.name).into
    if step.traits.opens_thread:
        if into is None:
            raise Stop(f'Step "{step.name}" was an agent when it ran, and is not one now.')
        return [Pending(step.name, into, shape.as_update(into, step.result.value), shape.fields)]
    if code.step_of(step).into is None or into is None or into in step.replaced:
        return []
    with user_code(f'The result of "{step.name}" can\'t go in "{into}"'):
        if step.traits.opens_map:
            value = items.as_write(shape, code.frame.values, into, _of_map(code, code.state.maps[step.id], into))
        else:
            form = _last_state(code, code.state.frames[step.id])
            value = shape.as_update(into, items.as_write(shape, code.frame.values, into, form))
    return [Pending(step.name, into, value, shape.fields)]


def _last_state(code: Code, frame: Frame) -> Any:
    """As today's code has it, though the graph may have finished several deploys ago."""
    inner = code.inside(frame)
    shape, values = inner.graph.shape, fitted_values(inner)
    return tagged(shape.state(values), tags.untagged(shape.known(values)))


def _of_map(code: Code, fan: FanOut, into: str) -> list[Any]:
    results = [fan.results[index] for index in range(fan.count)]
    if fan.into is None and not all(result.frame for result in results):
        raise Stop("The map began with no `into`, so not every result was kept. An `edit` of the field replaces them.")
    forms = [_last_state(code, result.frame) if result.frame else result.value for result in results]
    older: dict[str, list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        if not result.frame and not code.graph.shape.matches(result.fields):
            older[repr(result.fields)].append(index)
    for indexes in older.values():
        carried = _carried(code, results[indexes[0]].fields or {}, fan, into, [forms[index] for index in indexes])
        for index, form in zip(indexes, carried, strict=True):
            forms[index] = form
    return forms


def _carried(code: Code, model: Fields, fan: FanOut, into: str, forms: list[Any]) -> list[Any]:
    """Results that were made under another state model go through the migration, as if they had been written."""
    if code.graph.migrate is None:
        return forms
    saved = next((s.values for s in code.frame.snapshots if s.fields == model), code.frame.values)
    before = {name: value for name, value in saved.items() if name in model}
    after = migration.migrated(code, before | {into if into in model else fan.into or into: forms}).get(into)
    if not isinstance(after, list) or len(after) != len(forms):
        raise Stop(
            f"{len(forms)} of the map's results were made under another state model, and the graph's migration "
            f'doesn\'t turn a list of them into as many in "{into}".'
        )
    return after
