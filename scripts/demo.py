"""`make demo`: a refund that survives a killed worker and a pause, and its one trace.

It runs the application at the top of the repository as it is, on a server and a store that it throws away.
"""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from temporalio.api.enums.v1 import PendingActivityState

from activities import shop, stand_in
from threadline import Client, ThreadlineError, connect
from threadline.testing import ScriptedModel, Server, WorkerProcess
from threadline.testing.server import isolate
from threadline.types import SessionView

TICKET = "ticket-4812"
REQUEST = "Order A-1001 arrived broken. Please refund it."
INSIST = "Yes. Look up order A-1001 and refund all of it, please."

console = Console(highlight=False, markup=False, soft_wrap=True)


def say(who: str, text: object, style: str = "") -> None:
    console.print(f"{who:<10}", style=f"bold {style}", end="")
    console.print(text, style=style)


async def tool_in_progress(client: Client) -> str | None:
    """Wait until a worker is inside one of the shop's tools. None if the session rests first."""
    session, workflow = client.session(TICKET), client.temporal.get_workflow_handle(TICKET)
    resting = asyncio.create_task(session.wait())
    while not resting.done():
        for pending in (await workflow.describe()).raw_description.pending_activities:
            started = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
            for tool in ("look_up_order", "issue_refund"):
                if started and tool in pending.activity_id:
                    resting.cancel()
                    return tool
        await asyncio.sleep(0.05)
    await resting
    return None


def checked(view: SessionView) -> SessionView:
    if view.status == "failed":
        raise ThreadlineError(f"The session failed: {view.error}")
    return view


async def story(worker: WorkerProcess) -> None:
    client = await connect()
    session = client.session(TICKET, "support")

    # While the shop is locked a tool can't finish, so the kill is sure to land in the middle of it.
    with shop.transaction():
        for text in (REQUEST, INSIST):  # a real model may want to be told twice
            say("customer", text)
            await session.send(text, wait=False)
            if (tool := await tool_in_progress(client)) or (view := checked(await session.view())).asks:
                break
            say("agent", view.reply)
        worker.kill()
    moment = f"in the middle of {tool}" if tool else "between steps, as the model looked nothing up"
    say("SIGKILL", f"worker {worker.pid}, {moment}", "red")
    say("worker", f"{worker.start().pid} takes over")

    view = checked(await session.wait())
    if not view.asks and not shop.ledger():
        say("agent", view.reply)
        say("customer", INSIST)
        view = checked(await session.send(INSIST))
    for _ in range(3):
        if not view.asks:
            break
        say("paused", view.asks[0].question, "yellow")
        say("dana", "approves")
        view = checked(await session.approve(view.asks[0].id, by="dana"))
    say("agent", view.reply)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        server = stack.enter_context(Server())
        isolate(server.address, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="threadline-demo-"))))
        if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
            from activities.model import MODEL

            say("model", f"{MODEL.name}, from your OPENAI_* settings")
        else:
            os.environ.update(stack.enter_context(ScriptedModel(stand_in.reply)).env, OPENAI_MODEL="scripted")
            say("model", "scripted, over loopback HTTP (set OPENAI_API_KEY to use a real one)")
        say("server", f"Temporal on {server.address}")
        worker = stack.enter_context(WorkerProcess(Path(__file__).parents[1] / "worker.py"))
        say("worker", f"{worker.pid} is ready\n")
        asyncio.run(story(worker))
        worker.stop()

        console.print(f"\n$ threadline trace {TICKET}", style="bold")
        subprocess.run([sys.executable, "-m", "threadline", "trace", TICKET], check=True)
        console.print()
        for refund in (ledger := shop.ledger()):
            say("ledger", f"{refund.amount} refunded on {refund.order_id}, key {refund.key}", "green")
        if len(ledger) != 1:
            raise ThreadlineError(f"The ledger has {len(ledger)} refunds, where there should be one.")
        say("ledger", "1 refund in all", "green")


if __name__ == "__main__":
    try:
        main()
    except ThreadlineError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
