"""The commands that run things: `server`, `worker`, `dev`, and `init`, which makes something to run."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from threadline.cli.common import Json, emit
from threadline.errors import Refused

_APP_HELP = "A file, package or module that holds agents and graphs."
_TEMPLATE = ("workflows", "activities", "worker.py", "starter.py")


def server(json: Json = False) -> None:
    """Run Temporal's development server, with its UI and a database that survives restarts."""
    from threadline.cli.running import run

    run(json, server=True)


def worker(app: Annotated[str, typer.Argument(metavar="APP", help=_APP_HELP)], json: Json = False) -> None:
    """Run a worker for the programs in APP."""
    from threadline.cli.running import run

    run(json, app=app)


def dev(
    app: Annotated[str, typer.Argument(metavar="[APP]", help=_APP_HELP, show_default="the one here")] = ".",
    json: Json = False,
) -> None:
    """Run the server, a worker and the web page, all in one."""
    from threadline.cli.running import run

    run(json, server=True, app=app, web=True)


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it doesn't exist.")],
    json: Json = False,
) -> None:
    """Copy the example application into DIR, to make your own from. Nothing is overwritten."""
    package = Path(__file__).parents[1]
    template = package / "template" if (package / "template" / "worker.py").exists() else package.parent
    if taken := [name for name in _TEMPLATE if (folder / name).exists() or (folder / name).is_symlink()]:
        raise Refused(f"{folder} already has {', '.join(taken)}. Nothing was copied; choose another folder.")
    sources = [path for name in _TEMPLATE for path in (template / name, *(template / name).rglob("*"))]
    files = sorted(path.relative_to(template) for path in sources if path.suffix == ".py")
    try:
        for file in files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(template / file, folder / file)
    except OSError as error:
        raise Refused(f"The application can't be copied into {folder}: {error}") from None
    if json:
        emit({"folder": str(folder.resolve()), "files": [file.as_posix() for file in files]})
        return
    print(
        f"Made an application in {folder}. Run it there:\n\n  threadline dev\n\n"
        "and from another terminal:\n\n"
        '  threadline send ticket-1 "Order A-1001 arrived broken, please refund it" --program support\n'
        "  threadline approve ticket-1\n  threadline trace ticket-1"
    )
