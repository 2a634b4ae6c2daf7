"""The clerk again, in each hosted framework's own idiom. A worker imports only the frameworks that its run uses."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

FRAMEWORKS = ("langgraph", "openai_agents", "adk")  # each is also its program's name


def programs(frameworks: Iterable[str]) -> list[Any]:
    return [import_module(f"tests.chaos.hosted.{name}").clerk for name in frameworks]
