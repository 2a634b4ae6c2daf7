"""Activities and workflows that know nothing of threadline."""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from pydantic import BaseModel, Field, SecretStr, field_validator
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from tests.support import gate, note


@dataclass
class Charge:
    card: str
    cents: int


@dataclass
class Receipt:
    ref: str
    cents: int


@activity.defn(name="billing.charge")
async def charge(order: Charge, currency: str = "EUR") -> Receipt:
    """Charge a card.

    Args:
        currency: An ISO code.
    """
    note("charge", order=repr(order), currency=currency, type=activity.info().activity_type)
    if order.card == "stolen":
        raise ApplicationError("The card was declined", type="Declined", non_retryable=True)
    if order.card == "unknown":
        raise ApplicationError("Nothing was charged", type="ToolError")
    if order.card == "flaky":
        raise ConnectionError("The bank hung up")
    return Receipt("r" * (1_500_000 if order.card == "wordy" else 1), order.cents)


@dataclass
class Instalments(Charge):
    months: int


@activity.defn
async def file(scans: list[bytes], paid: Charge | Instalments) -> str:
    return repr((scans, paid))


class Transfer(BaseModel):
    to_account: str = Field(alias="toAccount")
    cents: Decimal
    on: date
    pin: SecretStr
    memo: str = ""

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


class Bank:
    @activity.defn
    async def wire(self, transfer: Transfer) -> dict:
        sent = transfer.model_dump(exclude_unset=True)
        note("wire", **sent | {"pin": transfer.pin.get_secret_value()})
        return {}


@activity.defn
async def export(pages: int) -> list[int]:
    (done,) = activity.info().heartbeat_details or [[]]
    activity.heartbeat(done := [*done, activity.info().attempt])
    if len(done) < pages:
        raise TimeoutError("The next page is late")
    return done


@activity.defn
async def hold() -> None:
    note("hold")
    await gate("hold")


@workflow.defn
class Kyc:
    """Check a customer."""

    verdict = None

    @workflow.run
    async def run(self, customer: Charge) -> Receipt:
        await workflow.wait_condition(lambda: self.verdict)
        if self.verdict == "fee":
            limits = {"start_to_close_timeout": timedelta(seconds=10), "retry_policy": RetryPolicy(maximum_attempts=1)}
            for card in (customer.card, "unknown"):
                await workflow.execute_activity(charge, args=[Charge(card, 1), "EUR"], **limits)
        if self.verdict == "unknown":
            raise ApplicationError("Nothing was checked", type="ToolError")
        if self.verdict == "fraud":
            raise ApplicationError("It is a fraud", type="Fraud")
        return Receipt(self.verdict, customer.cents)

    @workflow.signal
    def decide(self, verdict: str) -> None:
        self.verdict = verdict
