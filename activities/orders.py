"""The support agent's tools. The model sees each one's name, docstring and parameters."""

from decimal import Decimal

from activities import shop
from threadline import Context, ToolError, tool

APPROVAL_ABOVE = Decimal(50)


# Another ticket may refund the order while this one waits for approval, however short the wait. So the order is
# always read again first, and a refund that rests on an order that has changed goes back to the approver.
@tool(fresh_for=0)
def look_up_order(order_id: str) -> shop.Order:
    """Return an order's item and status, what was paid and what has been refunded."""
    try:
        return shop.order(order_id)
    except shop.ShopError as error:
        raise ToolError(str(error)) from None


# `idempotent=True` is safe because of the key: a retry after a kill finds the refund and doesn't pay again.
@tool(approval=lambda args: args["amount"] > APPROVAL_ABOVE, idempotent=True)
def issue_refund(ctx: Context, order_id: str, amount: Decimal) -> str:
    """Refund part or all of an order. The amount is in dollars."""
    try:
        refund = shop.refund(order_id, amount, key=ctx.idempotency_key)
    except shop.ShopError as error:
        raise ToolError(str(error)) from None
    return f"Refunded {refund.amount} on order {refund.order_id}."
