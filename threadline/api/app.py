"""Loads an application: the programs in a file, a package or a module."""

import importlib
import importlib.util
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from threadline.errors import DefinitionError, NotFound, explain
from threadline.journal.values import fingerprint
from threadline.logic.programs.program import Program

if TYPE_CHECKING:
    from threadline.api.plugin import Threadline

READY = "Worker ready"  # how `threadline worker` begins the line that says so

_USUAL = ("worker.py", "workflows", "app.py")


@dataclass(frozen=True)
class App:
    programs: list[Program]
    workflows: list[type]  # plain Temporal ones
    activities: list[Callable[..., Any]]
    plugin: "Threadline | None"  # the application's own, which may carry options


def load_programs(app: str) -> list[Program]:
    return load_app(app).programs


def load_app(app: str) -> App:
    """Import `app` and gather what stands at its top level. A package includes its modules."""
    try:
        modules = _with_submodules(_import(app))
    except (Exception, SystemExit) as error:
        if isinstance(error, _Missing):
            raise
        raise DefinitionError(f"{app} can't be loaded. {_place(error)}{explain(error)}") from None
    found = list({id(value): value for module in modules for value in vars(module).values()}.values())
    plugin = _plugin_among(app, found)
    programs = list(plugin.programs.values()) if plugin else [v for v in found if isinstance(v, Program)]
    if not programs:
        raise NotFound(f"{app} has no programs. Put an Agent, a Graph or a Threadline(...) plugin at its top level.")
    return App(
        programs=programs,
        workflows=[v for v in _marked(found, "__temporal_workflow_definition") if isinstance(v, type)],
        activities=_marked(found, "__temporal_activity_definition"),
        plugin=plugin,
    )


class _Missing(NotFound):
    """The application itself is absent, as opposed to something that it needs."""


def _import(app: str) -> ModuleType:
    _search_first(here := Path.cwd())
    importlib.invalidate_caches()
    path = Path(app).expanduser()
    if path.is_dir() and not (path / "__init__.py").exists():
        inside = next((path / name for name in _USUAL if (path / name).exists()), None)
        if inside is None:
            raise _Missing(
                f"{path.resolve()} holds no application ({', '.join(_USUAL)}). "
                "Name a file, a package or a module, or make one: threadline init DIR"
            )
        path = inside
    if path.exists():
        return _import_path(path.resolve())
    if not app.endswith(".py") and all(part.isidentifier() for part in app.split(".")):
        try:
            return importlib.import_module(app)
        except ModuleNotFoundError as error:
            if not f"{app}.".startswith(f"{error.name}."):
                raise
    raise _Missing(f'There is no file, package or module "{app}" (looked from {here}).')


def _search_first(folder: Path) -> None:
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def _import_path(path: Path) -> ModuleType:
    """Import under the name that Python would use, since Temporal's sandbox imports workflows by name."""
    if path.name == "__init__.py":
        path = path.parent
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    _search_first(root)
    name, source = ".".join(parts), path / "__init__.py" if path.is_dir() else path
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        spec = None
    if spec and (Path(spec.origin).resolve() == source if spec.origin else not source.exists()):
        return importlib.import_module(name)
    # Another module has that name, as `email.py` would find.
    name = f"app_{fingerprint(str(source))[:12]}"
    if name not in sys.modules:
        loader = SourceFileLoader(name, str(source))
        spec = importlib.util.spec_from_file_location(name, source, loader=loader)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _with_submodules(module: ModuleType) -> list[ModuleType]:
    modules = [module]
    for info in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if info.name not in ("__main__", "conftest", "tests") and not info.name.startswith("test_"):
            modules += _with_submodules(importlib.import_module(f"{module.__name__}.{info.name}"))
    return modules


def _plugin_among(app: str, values: Iterable[object]) -> "Threadline | None":
    # An application that made a plugin has imported its module. Others needn't pay for that.
    if (module := sys.modules.get("threadline.api.plugin")) is None:
        return None
    plugins: list[Threadline] = [value for value in values if isinstance(value, module.Threadline)]
    if len(plugins) > 1:
        raise DefinitionError(f"{app} has {len(plugins)} Threadline plugins. Name a module that has one.")
    return plugins[0] if plugins else None


def _marked(values: Iterable[Any], mark: str) -> list[Any]:
    return [value for value in values if callable(value) and mark in getattr(value, "__dict__", ())]


def _place(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: "
    libraries = ("<", str(Path(__file__).parents[1]) + "/", *map(sysconfig.get_path, ("stdlib", "purelib")))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    return f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
