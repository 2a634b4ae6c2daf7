"""A plain Temporal workflow that hands one part of its work to an agent."""

from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from activities.complaints import file_complaint
    from threadline import run_session


@workflow.defn
class Complaint:
    @workflow.run
    async def run(self, text: str) -> str:
        complaint_id = workflow.info().workflow_id
        result = await run_session(f"{complaint_id}-support", "support", text)
        outcome = result.reply or f"The support session ended as {result.status}, with no reply."
        await workflow.execute_activity(
            file_complaint, args=[complaint_id, outcome], start_to_close_timeout=timedelta(minutes=2)
        )
        return outcome
