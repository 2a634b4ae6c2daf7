"""The API reference shows every public name once, and all that it shows is described."""

import inspect
import re
from collections import Counter
from importlib import import_module

import griffe
import pytest
import yaml

from tests.support import ROOT
from tests.test_types import PUBLIC_MODULE

PAGES = sorted((ROOT / "docs" / "reference").glob("*.md"))
_PLUGINS = yaml.load((ROOT / "mkdocs.yml").read_text(), yaml.BaseLoader)["plugins"]
DEFAULTS = next(plugin["mkdocstrings"] for plugin in _PLUGINS if "mkdocstrings" in plugin)["handlers"]["python"][
    "options"
]
SHOWN = [
    (path, DEFAULTS | (yaml.safe_load(options) or {}).get("options", {}))
    for page in PAGES
    for path, options in re.findall(r"^::: (\S+)\n((?: +.*\n)*)", page.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def package():
    return griffe.load("threadline", search_paths=[ROOT], docstring_parser="google")


def modules(module):
    yield module.path
    for inner in module.members.values():
        if not inner.is_alias and inner.is_module:
            yield from modules(inner)


def public_names(name):
    module = import_module(name)
    if name == "threadline.errors":
        return [key for key, value in vars(module).items() if inspect.isclass(value) and value.__module__ == name]
    return module.__all__


def home(package, path):
    """Where it is defined, which is the same for each of its public paths."""
    return package[path.removeprefix("threadline.")].canonical_path


def test_every_public_name_is_shown_once_under_a_public_path(package):
    public = [name for name in modules(package) if re.fullmatch(PUBLIC_MODULE, name)]
    paths = {f"{module}.{name}" for module in public for name in public_names(module)}
    assert [path for path, _ in SHOWN if path not in paths] == []
    times = Counter(home(package, path) for path, _ in SHOWN)
    assert sorted(path for path in paths if times[home(package, path)] != 1) == []


def test_the_index_and_the_menu_list_every_page():
    index, menu = (ROOT / "docs/reference/index.md").read_text(), (ROOT / "mkdocs.yml").read_text()
    assert [page.name for page in PAGES if page.stem != "index" and f"({page.name})" not in index] == []
    assert [page.name for page in PAGES if f"reference/{page.name}" not in menu] == []


def members(thing, options):
    if not thing.is_class or options.get("members") is False:
        return {}
    found = thing.all_members if options.get("inherited_members") else thing.members
    hidden = [pattern.removeprefix("!") for pattern in options["filters"]]
    return {name: member for name, member in found.items() if not any(re.search(left, name) for left in hidden)}


def listed(thing):
    """The names under its `Args:` and `Attributes:`."""
    sections = thing.docstring.parsed if thing.docstring else []
    kinds = ("parameters", "attributes")
    return {item.name.lstrip("*") for section in sections if section.kind.value in kinds for item in section.value}


def test_all_that_is_shown_has_a_docstring(package):
    bare = []
    for path, options in SHOWN:
        thing = package[path.removeprefix("threadline.")]
        bare += [path] * (not thing.docstring)
        for name, member in members(thing, options).items():
            # A journal entry's fields are all shown, and described only where the name doesn't say it.
            is_field = member.is_attribute and "property" not in member.labels
            if not (member.docstring or (is_field and (name in listed(thing) or options.get("show_if_no_docstring")))):
                bare.append(f"{path}.{name}")
    assert bare == []


def test_a_list_of_arguments_has_them_all_and_no_others(package):
    wrong = {}
    for path, options in SHOWN:
        thing = package[path.removeprefix("threadline.")]
        for part in (thing, *members(thing, options).values()):
            sections = part.docstring.parsed if part.docstring else []
            for section in (section for section in sections if section.kind.value == "parameters"):
                taken = {given.name for given in part.parameters if str(given.annotation) != "Never"} - {"self"}
                if differing := taken ^ {item.name.lstrip("*") for item in section.value}:
                    wrong[part.path] = differing
    assert wrong == {}
