from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from activities import shop
from activities.orders import issue_refund, look_up_order
from threadline import Agent
from threadline.testing import local


@pytest.fixture(autouse=True)
def empty_shop(tmp_path, monkeypatch):
    monkeypatch.setenv("THREADLINE_HOME", str(tmp_path))


def test_a_refund_repeated_with_its_key_pays_once():
    first = shop.refund("A-1001", Decimal(120), key="k")
    assert shop.refund("A-1001", Decimal(120), key="k") == first
    assert shop.ledger() == [first]


def test_racing_refunds_never_pay_more_than_was_paid():
    def refund(number):
        with suppress(shop.ShopError):
            shop.refund("A-1001", Decimal(50), key=f"k{number}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(refund, range(8)))
    assert shop.order("A-1001").refunded == 100


async def test_a_second_ticket_for_one_order_goes_back_to_its_approver_once_the_first_is_paid(
    stand_in_model, monkeypatch
):
    for name, value in stand_in_model.env.items():
        monkeypatch.setenv(name, value)
    async with local(Agent("support", model="scripted", tools=[look_up_order, issue_refund])) as client:
        first, second = (client.session(id, "support") for id in ("first", "second"))
        for ticket in (first, second):
            await ticket.send("Please refund $60 of order A-1001")
        await first.approve()
        [ask] = (await second.approve()).asks
    assert (ask.cause, ask.differences[0].after["refunded"]) == ("stale_read", "60.00")
    assert len(shop.ledger()) == 1


@pytest.mark.parametrize(
    ("order", "amount"),
    [
        ("A-1001", "0"),
        ("A-1001", "-5"),
        ("A-1001", "-1e40"),
        ("A-1001", "0.001"),
        ("A-1001", "120.01"),
        ("Z", "1"),
    ],
)
def test_a_wrong_refund_is_declined(order, amount):
    with pytest.raises(shop.ShopError):
        shop.refund(order, Decimal(amount), key="k")
    assert shop.ledger() == []
