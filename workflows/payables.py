"""Accounts payable: each invoice has a graph of its own, and one that waits or fails holds up no other."""

from activities.invoices import Payables, Payment, get_approval, give_up, pay, place_hold, release_hold, settle
from threadline import Graph

payment = Graph("payment", Payment)
# Once `place_hold` has finished, a rejection, an Abort or a cancel runs its undo.
payment.step(undo=release_hold)(place_hold)
payment.step(after=place_hold)(get_approval)
payment.step(after=get_approval, on_error="give_up")(pay)
payment.step(after=pay)(settle)
payment.step()(give_up)

payables = Graph("payables", Payables)
payables.map(payment, over=lambda state: state.invoices, into="payments", name="pay_all")
