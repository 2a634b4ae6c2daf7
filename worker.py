"""An ordinary Temporal worker. The plugin is all that threadline adds: `python worker.py`."""

import asyncio
import os
import signal
import sys

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker

from activities.complaints import file_complaint
from threadline import Threadline
from workflows.complaint import Complaint
from workflows.jokes import jokes
from workflows.payables import payables
from workflows.support import support

plugin = Threadline(support, jokes, payables)


async def main() -> None:
    config = ClientConfig.load_client_connect_config()
    address = config.setdefault("target_host", "localhost:7233")
    try:
        temporal = await Client.connect(**config)
    except RuntimeError:
        sys.exit(f"No Temporal server answers at {address}. Start one: threadline server")

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async with Worker(
        temporal,
        task_queue=os.environ.get("THREADLINE_TASK_QUEUE") or "threadline",
        plugins=[plugin],
        workflows=[Complaint],
        activities=[file_complaint],
    ):
        print("Worker ready. Ctrl-C stops it.", flush=True)
        await stop.wait()


if __name__ == "__main__":
    asyncio.run(main())
