"""A support agent that looks up orders and refunds them."""

from activities.model import MODEL
from activities.orders import issue_refund, look_up_order
from threadline import Agent

INSTRUCTIONS = """\
You work in a shop's support team. Be brief.
Look an order up before you say anything about it or refund it.
When a customer asks for a refund, issue it without asking them to confirm.
If a refund is rejected, tell the customer why and don't try again."""

support = Agent("support", model=MODEL, instructions=INSTRUCTIONS, tools=[look_up_order, issue_refund])
