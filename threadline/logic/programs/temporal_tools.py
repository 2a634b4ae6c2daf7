"""An application's existing activities and workflows, as tools."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any, Literal, Unpack

from threadline.errors import DefinitionError
from threadline.logic.programs import functions
from threadline.logic.programs.files import File
from threadline.logic.programs.options import Duration, optional_seconds
from threadline.logic.programs.places import NO_TIMEOUT, Target
from threadline.logic.programs.tool import Tool, ToolOptions, tool
from threadline.logic.typed import hints


def activity_tool(
    activity: Callable[..., Any], /, *, heartbeat_timeout: Duration | None = None, **options: Unpack[ToolOptions]
) -> Tool:
    """Make a tool of a Temporal activity. Its worker needs no plugin.

    Args:
        activity: An `@activity.defn` function or method.
        heartbeat_timeout: For an activity that sends heartbeats, how long it may be silent.
        **options: Those of `tool`. `timeout` is for each of Temporal's tries, and `retry` becomes its retry policy.
    """
    definition = getattr(activity, "__temporal_activity_definition", None)
    if definition is None or definition.name is None:
        raise DefinitionError(f"activity_tool takes an @activity.defn function that isn't dynamic, not {activity!r}.")
    function = activity.__call__ if inspect.isclass(activity) else activity
    return _tool("activity", definition, function, options, optional_seconds("heartbeat_timeout", heartbeat_timeout))


def workflow_tool(run: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool:
    """Make a tool of a Temporal workflow. It runs as a child, and is cancelled with the turn.

    Args:
        run: The `run` method of a `@workflow.defn` class, or the class.
        **options: Those of `tool`, but by default it is tried once and has no timeout.
    """
    definition = getattr(run, "__temporal_workflow_definition", None)
    if definition is None or definition.name is None:
        raise DefinitionError(
            f"workflow_tool takes the run method of a @workflow.defn class that isn't dynamic, not {run!r}."
        )
    description = functions.docstring_of(definition.run_fn) or inspect.cleandoc(definition.cls.__doc__ or "")
    defaults = ToolOptions(description=description, retry=1, timeout=NO_TIMEOUT)
    return _tool("workflow", definition, definition.run_fn, defaults | options)


def _tool(
    kind: Literal["activity", "workflow"],
    definition: Any,
    function: Callable[..., Any],
    options: ToolOptions,
    heartbeat_timeout: float | None = None,
) -> Tool:
    name = options.get("name") or re.sub(r"[^A-Za-z0-9_-]", "_", definition.name)[:64]
    made = tool(**options | {"name": name})(function)
    if made.context_parameter:
        raise DefinitionError(f'Tool "{name}" takes a Context, which a plain {kind} is never given.')
    if File in hints.classes_in(definition.ret_type):
        raise DefinitionError(
            f'Tool "{name}" returns a File, whose bytes would go through Temporal\'s history as JSON. '
            "Make it a @tool, which can have a `task_queue` too."
        )
    names = [parameter.name for parameter in functions.open_parameters(function)[made.unbound :]]
    parameters = dict(zip(names, definition.arg_types or [Any] * len(names), strict=True))
    return dataclasses.replace(made, unbound=False, target=Target(kind, definition.name, parameters, heartbeat_timeout))
