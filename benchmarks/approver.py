"""Open sessions that wait, approve them all at once, and print the seconds until all rest. Any release can run it."""

import asyncio
import sys
import time

from threadline import connect


async def main(count: int) -> None:
    client, ids = await connect(), [f"waiting-{number}" for number in range(count)]

    async def until_rest(asks: int) -> None:
        while await client.sessions(status="running", limit=1) or len(await client.approvals()) != asks:
            await asyncio.sleep(0.25)

    await asyncio.gather(*(client.session(id, "clerk").send("Pay.", wait=False) for id in ids))
    await until_rest(asks=count)
    began = time.monotonic()
    await asyncio.gather(*(client.session(id).approve(wait=False) for id in ids))
    while await client.sessions(status="waiting", limit=1):  # quicker to read than every ask
        await asyncio.sleep(0.25)
    await until_rest(asks=0)
    print(time.monotonic() - began)


asyncio.run(main(int(sys.argv[1])))
