"""A request's settings, tools and output in Pydantic AI's terms."""

import difflib
import re
import sys
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model as AiModel, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from threadline.edges.models.schemas import strict_form, tool_schema
from threadline.edges.models.wire import Json, Request
from threadline.errors import DefinitionError
from threadline.journal.values import clean, dumps
from threadline.logic.programs.options import Model

# The names that work with the `openai` client, so that a deploy can change the provider alone.
_RENAMED = {
    "max_output_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "reasoning_effort": "thinking",
    "stop": "stop_sequences",
}
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")
_BEDROCK_FIELDS = "bedrock_additional_model_requests_fields"
_ADVICE = {
    "thinking": 'Use True, False or an effort such as "low" or "high". For the provider\'s own form, use '
    f"`anthropic_thinking`, `google_thinking_config` or `{_BEDROCK_FIELDS}`.",
    "tool_choice": 'Use "auto", "none", "required" or a list of tools\' names.',
}


def checked(model: Model, *modules: str) -> Json:
    """The model's settings. Pydantic AI would ignore one that it doesn't know. `modules` hold its model's classes."""
    members = (member for module in modules for member in vars(sys.modules[module]).items())
    kinds = [kind for name, kind in members if name.endswith("ModelSettings")]
    known = {name for kind in (ModelSettings, *kinds) for name in kind.__annotations__} - {"max_retries"}
    settings = {_RENAMED.get(name, name): value for name, value in model.settings.items()}
    for name in settings.keys() - known:
        near = difflib.get_close_matches(name, sorted(known), 1)
        advice = f"Did you mean `{near[0]}`?" if near else f"It takes: {', '.join(sorted(known))}."
        if name == "max_retries":
            advice = "Give the agent `retry=`."
        raise DefinitionError(f'The provider of model "{model.name}" has no setting `{name}`. {advice}')
    if settings.get("thinking") == "none":
        settings["thinking"] = False
    if isinstance(stops := settings.get("stop_sequences"), str | tuple):
        settings["stop_sequences"] = [stops] if isinstance(stops, str) else list(stops)
    for given in model.settings:
        if (name := _RENAMED.get(given, given)) in ModelSettings.__annotations__:
            try:
                _validator(name).validate_python(settings[name], strict=True)
            except ValidationError as error:
                advice = _ADVICE.get(name) or " ".join(f"{problem['msg']}." for problem in error.errors())
                raise DefinitionError(f'`{given}` of model "{model.name}" has a wrong value. {advice}') from None
    return settings


def modules_of(model: AiModel) -> list[str]:
    """Its class may be the application's own, or wrap another."""
    own = [kind.__module__ for kind in type(model).__mro__]
    return own + modules_of(model.wrapped) if isinstance(model, WrapperModel) else own


@cache
def _validator(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(ModelSettings)[name] | None, config={"arbitrary_types_allowed": True})


def sent_settings(request: Request, model: AiModel, unsigned_turn: bool) -> Json:
    # A cache write costs extra, and a lone prompt, such as a summary's, isn't sent again.
    grows = request.tools or len(request.messages) > 1
    settings: Json = {"cache": True if grows else {"messages": False}, **(model.settings or {})}
    settings |= checked(request.model, *modules_of(model))
    if model.system != "bedrock":  # `clients.watching` does that for boto3
        settings["max_retries"] = 0
    if unsigned_turn and "claude" in model.model_name:
        settings |= _without_thinking_budget(settings, model)
    unused = () if request.tools else _NEED_TOOLS
    return {name: value for name, value in settings.items() if value is not None and name not in unused}


def _without_thinking_budget(settings: Json, model: AiModel) -> Json:
    """Claude refuses to think on a budget in a turn that began with no thinking. It thinks again in the next."""
    changed: Json = {}
    adapts = any(model.profile.get(f"{host}_supports_adaptive_thinking") for host in ("anthropic", "bedrock"))
    if settings.get("thinking") and not adapts:
        changed["thinking"] = False
    if (settings.get("anthropic_thinking") or {}).get("type") == "enabled":
        changed["anthropic_thinking"] = {"type": "disabled"}
    if ((fields := settings.get(_BEDROCK_FIELDS) or {}).get("thinking") or {}).get("type") == "enabled":
        changed[_BEDROCK_FIELDS] = {**fields, "thinking": {"type": "disabled"}}
    return changed


def can_enforce_output(request: Request, model: AiModel) -> bool:
    """A provider's strict form of any other schema would lose part of it, such as a dictionary's entries."""
    schema = request.output
    if not schema or request.tools or not model.profile.get("supports_json_schema_output") or not strict_form(schema):
        return False
    uses = {name: re.findall(r'"#/\$defs/([^"]+)"', dumps(part)) for name, part in schema.get("$defs", {}).items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return False
    return True


def parameters(request: Request, enforce_output: bool) -> ModelRequestParameters:
    """No tool is strict: providers allow only a few that are, and the engine checks the arguments anyway."""
    tools = [
        ToolDefinition(
            name=spec.name,
            description=spec.description or None,
            parameters_json_schema=tool_schema(spec.parameters),
            strict=False,
        )
        for spec in request.tools
    ]
    instructions = clean(request.instructions or "")
    output: dict[str, Any] = {}
    if request.output:
        definition = OutputObjectDefinition(request.output, name="answer")
        output = {"output_mode": "native" if enforce_output else "prompted", "output_object": definition}
    parts = [InstructionPart(content=instructions)] if instructions.strip() else []
    return ModelRequestParameters(function_tools=tools, instruction_parts=parts, **output)
