import sys
import textwrap

import pytest

from threadline.api.app import load_app, load_programs
from threadline.errors import DefinitionError, NotFound

AGENT = "from threadline import Agent\n{0} = Agent('{0}', model='m')\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))

    yield write
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def names(app):
    return [program.name for program in load_programs(app)]


@pytest.mark.parametrize("app", ["desk", "desk/", "./desk/__init__.py"])
def test_a_package_gives_the_programs_of_all_its_modules_once(write, app):
    write("desk/__init__.py")
    write("desk/first.py", AGENT.format("one"))
    write("desk/more/__init__.py")
    write("desk/more/second.py", "from ..first import one\n" + AGENT.format("two"))
    write("desk/__main__.py", "raise SystemExit('ran')")
    assert names(app) == ["one", "two"]


@pytest.mark.parametrize("app", ["desk/first.py", "desk.first"])
def test_a_module_of_a_package_is_named_by_path_or_by_dots(write, app):
    write("desk/__init__.py")
    write("desk/words.py", "NAME = 'one'")
    write("desk/first.py", "from threadline import Agent\nfrom .words import NAME\na = Agent(NAME, model='m')")
    assert names(app) == ["one"]


@pytest.mark.parametrize("file", ["json.py", "my-app.py", "app.v2.py", "elsewhere/bot.py", "script"])
def test_a_file_loads_whatever_its_name(write, file):
    write(file, AGENT.format("one"))
    assert names(file) == ["one"]


def test_two_files_with_one_name_are_kept_apart(write):
    write("old/bot.py", AGENT.format("one"))
    write("new/bot.py", AGENT.format("two"))
    assert (names("old/bot.py"), names("new/bot.py")) == (["one"], ["two"])


def test_a_plugin_decides_the_programs_and_plain_workflows_come_along(write):
    plain = """
        from temporalio import activity, workflow
        from threadline import Threadline
        plugin = Threadline(one)

        @activity.defn
        def note() -> None: ...

        @workflow.defn
        class Plain:
            @workflow.run
            async def run(self) -> None: ...
    """
    write("bot.py", AGENT.format("one") + AGENT.format("unused") + textwrap.dedent(plain))
    app = load_app("bot.py")
    assert [program.name for program in app.programs] == ["one"]
    assert [item.__name__ for item in (*app.workflows, *app.activities)] == ["Plain", "note"]


@pytest.mark.parametrize("app", ["absent.py", "absent", "absent.inner", "no/such/file.py"])
def test_a_missing_app_is_named(write, app):
    with pytest.raises(NotFound, match=f'no file, package or module "{app}"'):
        load_app(app)


def test_a_folder_with_no_app_points_to_init(write):
    with pytest.raises(NotFound, match="threadline init"):
        load_app(".")


def test_an_app_with_no_programs_says_so(write):
    write("bot.py", "x = 1")
    with pytest.raises(NotFound, match=r"bot\.py has no programs"):
        load_app("bot.py")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("def broken(:", "SyntaxError"),
        ("json.loads('{')", "JSONDecodeError"),
        ("raise SystemExit('no settings')", "no settings"),
        ("tool(name='t')(lambda order: 1)", "has no type hint"),
    ],
)
def test_an_error_on_import_gives_the_users_file_and_line(write, line, cause):
    write("parts.py", f"import json\nfrom threadline import tool\n{line}\n")
    write("bot.py", "import parts")
    with pytest.raises(DefinitionError, match=rf"parts\.py, line 3: .*{cause}"):
        load_app("bot")
