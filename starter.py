"""Start sessions, talk to them and decide their asks. A server and a worker must be running.

python starter.py send ticket-1 "Please refund order A-1001" --customer ada
python starter.py approve ticket-1
python starter.py reject ticket-1 "It was delivered in good order"
python starter.py joke joke-1 penguins
python starter.py complain complaint-1 "Please refund order A-1002"
python starter.py pay batch-1 INV-1=250 INV-2=12000
python starter.py status batch-1
"""

import argparse
import asyncio
import shlex
import sys

from threadline import ThreadlineError, connect
from threadline.types import SessionView
from workflows.complaint import Complaint


async def main(args: argparse.Namespace) -> None:
    client = await connect()
    match args.command:
        case "send":
            context = {"customer": args.customer} if args.customer else None
            view = await client.session(args.id, "support").send(args.text, context=context)
        case "approve":
            view = await client.session(args.id).approve(by=args.by)
        case "reject":
            view = await client.session(args.id).reject(reason=args.reason, by=args.by)
        case "joke":
            view = await client.session(args.id, "jokes").start({"topic": args.topic})
        case "pay":
            invoices = [{"id": id, "amount": amount} for id, _, amount in (x.partition("=") for x in args.invoices)]
            view = await client.session(args.id, "payables").start({"invoices": invoices})
        case "status":
            view = await client.session(args.id).wait()
        case "complain":
            handle = await client.temporal.start_workflow(
                Complaint.run, args.text, id=args.id, task_queue=client.task_queue
            )
            print(f"Started. A large refund waits for: python starter.py approve {args.id}-support", flush=True)
            print(await handle.result())
            return

    if view.status == "failed":
        sys.exit(f"{view.id} failed: {view.error}\nAfter the fix: threadline resume {view.id}")
    if view.program == "payables":
        show_payables(view)
        return
    for ask in view.asks:
        print(f"Waiting: {ask.question}\nDecide: python starter.py approve {view.id} (or reject)")
    if view.status == "done" and view.state:
        print(view.state["joke"], view.state["explanation"], sep="\n")
    elif view.status == "idle":
        print(view.reply)


def show_payables(view: SessionView) -> None:
    id = shlex.quote(view.id)
    for ask in view.asks:
        approved = [approval.by for approval in ask.approvals]
        print(f"{ask.question} It has {len(approved)} of {ask.count} approvals. Approve it (or reject):")
        for name in [name for name in ("dana", "erik") if name not in approved][: ask.count - len(approved)]:
            print(f"  threadline approve {id} {ask.id} --by {name} --role finance")
    for wait in view.waits:
        print("A payment waits for the bank. Send its event (or false, to refuse):")
        print(f"""  threadline notify {id} {wait.event} --value '{{"settled": true}}'""")
    if view.status == "waiting":
        print(f"Then see what is next:\n  python starter.py status {id}")
    elif view.status == "cancelled":
        print("Cancelled. Each hold that wasn't paid is released.")
    elif view.state:
        for payment in view.state["payments"]:
            print(f"{payment['id']}: {payment['amount']} {payment['status']}. {payment['problem']}".strip())


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, *arguments in (
        ("send", "id", "text", "--customer"),
        ("approve", "id", "--by"),
        ("reject", "id", "reason", "--by"),
        ("joke", "id", "topic"),
        ("complain", "id", "text"),
        ("pay", "id", "invoices"),
        ("status", "id"),
    ):
        command = commands.add_parser(name)
        for argument in arguments:
            command.add_argument(argument, nargs="+" if argument == "invoices" else None)
    return parser.parse_args()


if __name__ == "__main__":
    try:
        asyncio.run(main(parse()))
    except ThreadlineError as error:
        sys.exit(str(error))
