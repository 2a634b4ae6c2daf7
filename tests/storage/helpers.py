"""Programs and probes for the storage tests."""

import operator
import subprocess
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

from tests.support import note
from threadline import Agent, Ask, Context, Goto, Graph, tool
from threadline.edges.store.fixed_layout import FixedLayout
from threadline.edges.store.sql.sqlite import Sqlite
from threadline.edges.store.tables import tables
from threadline.edges.temporal import history


@tool(approval=True)
def refund(amount: int) -> str:
    """Refund an order."""
    note("refund", amount=amount)
    return "refunded"


@tool
def fetch(word: str, times: int) -> str:
    """Return a long document."""
    return f"{word} " * times


desk = Agent("desk", model="m", tools=[refund, fetch])


class Job(BaseModel):
    text: str = ""
    steps: int = 1
    save: list[str] = []  # a namespace to write `text` to
    load: list[str] = []  # and one to read it from
    ask: bool = False
    fail: bool = False
    lines: Annotated[list[str], operator.add] = []


jobs = Graph("jobs", Job)


@jobs.step(goes_to="work", start=True, retry=1)
async def work(state: Job, ctx: Context):
    if state.fail:
        raise ValueError(state.text)
    if state.save:
        await ctx.memory.put(state.save, "fact", state.text)
    text = (await ctx.memory.get(state.load, "fact")).value if state.load else state.text
    update = {"lines": [f"{len(state.lines)} {text}"]}
    if len(state.lines) + 1 < state.steps:
        return Goto("work", update=update)
    return Ask("Go on?", update=update) if state.ask else update


def rows(store):
    """Every row of every table."""
    return [row for table in tables(store.db) for row in store.db.find(table.where(), *table.columns)]


def contents(store):
    """All that someone with the database could read: SQLite's files as they are, or a server's rows."""
    if isinstance(store.db, Sqlite):
        path = Path(store.db.name)
        return b"".join(_read(file) for file in path.parent.glob(f"{path.name}*"))
    return b" ".join(value if isinstance(value, bytes) else str(value).encode() for row in rows(store) for value in row)


def _read(file):
    """In another process: closing a file here would drop the locks that SQLite holds on it."""
    return subprocess.run(["cat", file], capture_output=True).stdout


def lose(store):
    """As when a disk fails."""
    if isinstance(store.db, Sqlite):
        path = Path(store.db.name)
        for file in sorted(path.parent.glob(f"{path.name}*"), reverse=True):
            file.unlink(missing_ok=True)
    elif isinstance(store.db, FixedLayout):
        store.db.write([table.where().delete() for table in tables(store.db)])
    else:
        names = ", ".join(table.name for table in tables(store.db))
        change(store, f"DROP TABLE threadline_schema, threadline_migrations, {names}")


def change(store, sql, *parameters):
    with store.db.transaction() as transaction:
        return transaction.execute(sql, parameters)


async def histories(client, session):
    """The events of every run, as the server holds them."""
    runs = [found.run_id async for found in client.temporal.list_workflows(f'WorkflowId = "{session}"')]
    found = []
    for run in runs:
        with history.unless_gone():
            found.append((await client.temporal.get_workflow_handle(session, run_id=run).fetch_history()).events)
    return found
