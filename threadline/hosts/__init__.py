"""Other frameworks' agents as programs. A framework is imported only when one of its agents is hosted."""

import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module, metadata
from typing import Any, NamedTuple

from threadline.errors import DefinitionError, missing_extra
from threadline.logic.programs.adapter import Adapter
from threadline.logic.programs.hosted import Hosted, Rules
from threadline.logic.programs.options import Duration, Hook, Limits
from threadline.logic.programs.program import Program


class Framework(NamedTuple):
    extra: str
    package: str  # that its agents' classes come from
    distribution: str
    oldest: tuple[int, int]
    too_new: tuple[int, int]

    def require(self) -> None:
        """Raises DefinitionError unless a version that its adapter knows is installed."""
        try:
            version = metadata.version(self.distribution)
        except metadata.PackageNotFoundError:
            raise DefinitionError(missing_extra(f"Hosting {self.distribution}", self.extra)) from None
        if not self.oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) < self.too_new:
            oldest, too_new = (".".join(map(str, bound)) for bound in (self.oldest, self.too_new))
            raise DefinitionError(
                f"threadline hosts {self.distribution} from {oldest} and before {too_new}, "
                f"and {version} is installed. {missing_extra('Hosting it', self.extra)}"
            )


# The adapters wrap private parts of their frameworks, and a call that got past them would escape its rules.
FRAMEWORKS = {
    "langgraph": Framework("langgraph", "langgraph", "langgraph", (1, 3), (1, 4)),
    "openai_agents": Framework("openai-agents", "agents", "openai-agents", (0, 30), (0, 31)),
    "adk": Framework("adk", "google.adk", "google-adk", (2, 17), (2, 18)),
}


def host(
    name: str,
    agent: object,
    *,
    tools: Mapping[str, Rules] | None = None,
    other_tools: Iterable[str] = (),
    timeout: Duration = 3600.0,
    limits: Limits | None = None,
    on_ask: Hook | None = None,
    remind_before: Duration | None = None,
    batch: bool = False,
    **options: Any,
) -> Program:
    """Make a program of a compiled LangGraph graph, an OpenAI Agents SDK agent or an ADK agent.

    Args:
        name: The program's name.
        agent: The framework's own object, unchanged.
        tools: `Rules` by tool name. A tool with none is not idempotent.
        other_tools: The names of tools that are known only while it runs, such as an MCP server's, so that they can
            have rules.
        timeout: For one step, with the calls inside it.
        limits: As for `Agent`.
        on_ask: As for `Agent`.
        remind_before: As for `Agent`.
        batch: As for `Agent`.
        **options: The framework's own, which its page lists.

    Raises:
        DefinitionError: It can't be hosted, or its framework is missing or of a version that threadline doesn't know.
    """
    adapter = _adapter_for(name, agent, options)
    return Hosted(name, adapter, tools or {}, other_tools, timeout, limits, on_ask, remind_before, batch)


def _adapter_for(name: str, agent: object, options: dict[str, Any]) -> Adapter:
    homes = [f"{kind.__module__}." for kind in type(agent).__mro__]
    for module, framework in FRAMEWORKS.items():
        if any(home.startswith(f"{framework.package}.") for home in homes):
            framework.require()
            adapt: Callable[..., Adapter] = import_module(f"threadline.hosts.{module}.adapter").adapt
            try:
                return adapt(name, agent, **options)
            except TypeError as error:
                if unknown := re.match(r"adapt\(\) got an unexpected keyword argument '(\w+)'", str(error)):
                    raise DefinitionError(f"host() has no option `{unknown[1]}` for {framework.extra}.") from None
                raise
    raise DefinitionError(
        f'host("{name}", ...) takes a compiled LangGraph graph, an OpenAI Agents SDK agent or an ADK agent, '
        f"not {type(agent).__module__}.{type(agent).__qualname__}."
    )
