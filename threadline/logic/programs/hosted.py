"""A program that is written in another framework, and the rules for its tools."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any, Literal, NoReturn

from threadline.errors import DefinitionError
from threadline.journal.records import Definition
from threadline.journal.values import clean
from threadline.logic.programs.adapter import Adapter, FoundTool
from threadline.logic.programs.options import Duration, Hook, Limits, Retry, seconds
from threadline.logic.programs.program import Program
from threadline.logic.programs.tool import ApprovalRule, Tool, tool


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The options of `@tool`, for a hosted program's tool.

    Attributes:
        approval: As for `tool`.
        idempotent: Default: false, unless it has `fresh_for`, or only runs another agent.
        fresh_for: As for `tool`.
        deadline: As for `tool`.
        default: As for `tool`.
        retry: As for `tool`.
        timeout: Default: that of the hosted program's step.
        task_queue: As for `tool`.
    """

    approval: ApprovalRule = False
    idempotent: bool | None = None
    fresh_for: Duration | None = None
    deadline: Duration | None = None
    default: Literal["approve", "reject"] = "reject"
    retry: Retry | int = 3
    timeout: Duration | None = None
    task_queue: str | None = None


@dataclass(frozen=True)
class FoundParameters:
    """A hosted tool's arguments, which its framework describes and checks."""

    found: FoundTool

    @property
    def schema(self) -> dict[str, Any]:
        return self.found.schema

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.found.validate(arguments) if self.found.validate else arguments

    def complete(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A framework may drop a key that it doesn't know, and an approver's slip would then run the default."""
        known = self.schema.get("properties")
        if known and not self.schema.get("additionalProperties") and (unknown := arguments.keys() - known.keys()):
            raise ValueError(f'it has no parameter "{min(unknown)}"')
        self.parse(arguments)
        return self.with_defaults(arguments)

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        declared = ((name, item) for name, item in self.schema.get("properties", {}).items() if isinstance(item, dict))
        missing = ((name, item.get("default")) for name, item in declared if name not in arguments)
        return arguments | {name: default for name, default in missing if default is not None}


class _HostedTool(Tool):
    def __post_init__(self) -> None:
        """Its name is its framework's business."""
        self.check_options()


class Hosted(Program):
    """What `host` returns."""

    def __init__(
        self,
        name: str,
        adapter: Adapter,
        rules: Mapping[str, Rules],
        other_tools: Iterable[str],
        timeout: Duration,
        limits: Limits | None,
        on_ask: Hook | None,
        remind_before: Duration | None,
        batch: bool = False,
    ) -> None:
        super().__init__(name, limits, on_ask, remind_before, (), batch)
        self.adapter, self.description = adapter, adapter.describe()
        self.kind = "agent" if self.description.converses else "graph"
        if isinstance(other_tools, str):
            raise DefinitionError(f'`other_tools` of "{name}" takes a list of names.')
        found = {other: FoundTool(other) for other in other_tools} | _by_name(self.description.tools)
        self.rules = _checked(name, rules, list(found))
        self._timeout = seconds("timeout", timeout)
        self.tools = {item.name: self._as_tool(item) for item in found.values()}
        # So that a tool's own time limit is the one that ends it.
        self.timeout = self._timeout + max((self.tools[n].timeout for n, r in rules.items() if r.timeout), default=0)

    def tool(self, name: str) -> Tool:
        """One that wasn't found beforehand has no rules."""
        return self.tools.get(name) or self._as_tool(FoundTool(name))

    def _as_tool(self, found: FoundTool) -> Tool:
        rules = self.rules.get(found.name, Rules())
        options = {option.name: getattr(rules, option.name) for option in fields(rules)}
        idempotent = (
            (found.holds_calls or rules.fresh_for is not None) if rules.idempotent is None else rules.idempotent
        )
        options |= {"timeout": self._timeout if rules.timeout is None else rules.timeout, "idempotent": idempotent}
        try:
            made = tool(name="tool", **options)(_only_hosted)
        except DefinitionError as error:
            raise DefinitionError(f'The rules for "{found.name}" are wrong. {error}'.replace('"tool" ', "")) from None
        own: dict[str, Any] = {
            "name": found.name,
            "description": clean(found.description),
            "parameters": FoundParameters(found),
        }
        return _HostedTool(**{option.name: getattr(made, option.name) for option in fields(made)} | own)

    def _uses(self) -> Iterator[Program]:
        return iter(())

    def _describe(self, short: bool) -> Definition:
        return Definition(
            name=self.name,
            kind=self.kind,
            host=self.adapter.framework,
            model=self.description.model,
            instructions=self.description.instructions and clean(self.description.instructions),
            tools=[self.tools[name].spec for name in sorted(self.tools)],
            steps=list(self.description.steps),
            fields=self.description.fields,
        )


def _only_hosted() -> NoReturn:
    raise DefinitionError("A hosted program's tool is run by its framework.")


def _by_name(tools: Iterable[FoundTool]) -> dict[str, FoundTool]:
    """Agents may have different tools of one name. They share its rules, and neither one's arguments are assumed."""
    found: dict[str, FoundTool] = {}
    for item in tools:
        first = found.setdefault(item.name, item)
        if (first.schema, first.holds_calls) != (item.schema, item.holds_calls):
            found[item.name] = FoundTool(item.name, first.description)
    return found


def _checked(program: str, rules: Mapping[str, Rules], known: list[str]) -> dict[str, Rules]:
    if not isinstance(rules, Mapping):
        raise DefinitionError(f'`tools` of "{program}" takes Rules by name, as in {{"pay": Rules(approval=True)}}.')
    for name, given in rules.items():
        if not isinstance(given, Rules):
            raise DefinitionError(f'The rules for "{name}" must be a `Rules`, not {given!r}.')
        if name not in known:
            close = "".join(f' Is it "{other}"?' for other in get_close_matches(str(name), known, 1))
            raise DefinitionError(
                f'"{program}" has rules for "{name}", and no such tool.{close} Its tools are: '
                f"{', '.join(sorted(known)) or 'none'}. Name one that is known only while it runs in `other_tools`."
            )
    return dict(rules)
