from threadline.testing import call

script = [
    call("look_up_order", order_id="A1"),
    call("issue_refund", order_id="A1", amount=120),
    "I have refunded 60 on order A1.",
]
