"""The clerk's tools as plain functions, and their rules. The payments' approval is left to each framework."""

from collections.abc import Callable
from typing import Any

from tests.chaos import tools
from tests.chaos.hosted.context import current
from tests.chaos.ledger import RELEASE
from threadline import Rules


async def look_up(ref: str) -> str:
    """Look something up."""
    return await tools.look_up(current(), ref)


async def pay(ref: str, amount: int, shaky: bool) -> str:
    """Make a payment."""
    return await tools.pay(current(), ref, amount, shaky)


def wire(ref: str, amount: int) -> str:
    """Wire a payment."""
    return tools.wire(current(), ref, amount)


def _extra(release: int) -> Callable[..., Any]:
    async def extra(ref: str, amount: int) -> str:
        """Do what this release added."""
        return await tools.work(current(), ref, amount=amount, guarded=release < RELEASE)

    extra.__name__ = f"extra_{release}"
    return extra


def instructions(*_: object) -> str:
    return f"{current().session_id} release {RELEASE}"


PAYMENTS = [pay, wire]
OTHERS = [look_up, *map(_extra, range(RELEASE + 1))]
RULES = {
    "look_up": Rules(idempotent=True),
    "pay": Rules(idempotent=False),
    "wire": Rules(idempotent=False, timeout=tools.WIRE_TIMEOUT),
    **{f"extra_{release}": Rules(approval=release < RELEASE, idempotent=True) for release in range(RELEASE + 1)},
}
