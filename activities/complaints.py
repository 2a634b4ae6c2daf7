"""A plain Temporal activity, for the plain workflow."""

import asyncio

from temporalio import activity

from activities import shop


@activity.defn
async def file_complaint(complaint_id: str, outcome: str) -> None:
    await asyncio.to_thread(shop.file_complaint, complaint_id, outcome)
