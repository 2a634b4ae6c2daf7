"""Public modules that import each name on first use, so that commands start quickly and workflows can import them."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def exports(namespace: dict[str, Any], homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Set a module's `__all__` and `__dir__`, and return its `__getattr__`.

    namespace: the module's globals.
    homes: for each module under `threadline`, the names to take from it, with spaces between them.
    """
    home_of = {name: home for home, names in homes.items() for name in names.split()}
    namespace.update(__all__=sorted(home_of), __dir__=lambda: sorted(home_of))

    def load(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        namespace[name] = getattr(import_module(f"threadline.{home_of[name]}"), name)
        return namespace[name]

    return load
