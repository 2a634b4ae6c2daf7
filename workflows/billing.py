"""The agent that support hands questions about charges to. It keeps the conversation until it hands it back."""

from activities.model import MODEL
from activities.orders import issue_refund, look_up_order
from threadline import Agent

INSTRUCTIONS = """\
You work in a shop's billing team. Be brief.
Look an order up before you say what was charged for it. Refund what was charged wrongly.
Hand the conversation to support when it is no longer about a charge."""

billing = Agent(
    "billing",
    model=MODEL,
    description="Explains charges and bills.",
    instructions=INSTRUCTIONS,
    tools=[look_up_order, issue_refund],
)
