"""A support agent that looks up orders, refunds them, and remembers a customer from one ticket to the next."""

from activities.model import MODEL
from activities.orders import issue_refund, look_up_order
from threadline import Agent, Context, memory_tools
from workflows.billing import billing

INSTRUCTIONS = """\
You work in a shop's support team. Be brief.
Look an order up before you say anything about it or refund it.
When a customer asks for a refund, issue it without asking them to confirm.
If a refund is rejected, tell the customer why and don't try again.
Hand questions about a charge or a bill to billing.
Remember any lasting preference that a customer states, and recall their preferences before you advise them."""


def customer(ctx: Context) -> tuple[str, str]:
    """Whose memories the agent may use. The sender says who the customer is; the model has no say."""
    known = ctx.context.get("customer")
    return ("customers", str(known)) if known else ("tickets", ctx.session_id)


support = Agent(
    "support",
    model=MODEL,
    description="Tracks orders, refunds them and takes preferences.",
    instructions=INSTRUCTIONS,
    tools=[look_up_order, issue_refund, *memory_tools(customer)],
    handoffs=[billing],
)
billing.add_handoff(support)
