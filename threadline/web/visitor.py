"""Who a request comes from, and what that person may do."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Scope

from threadline.logic.labels import Labels

Rank = Literal["viewer", "approver", "operator"]

_KEY = "threadline.visitor"


@dataclass(frozen=True)
class Visitor:
    """The default is whoever has the shared token, or is on this machine: they may do all, under any name."""

    name: str | None = None  # from a sign-in, as `roles` then are
    roles: list[str] = field(default_factory=list)
    rank: Rank = "operator"
    labels: Labels = field(default_factory=dict)  # only sessions that have these exist for them

    @property
    def verified(self) -> bool:
        return self.name is not None

    @property
    def may_decide(self) -> bool:
        """Approve, reject and answer."""
        return self.rank != "viewer"

    @property
    def may_operate(self) -> bool:
        """Every other action."""
        return self.rank == "operator"

    def require(self, rank: Literal["approver", "operator"]) -> None:
        if not (self.may_decide if rank == "approver" else self.may_operate):
            raise HTTPException(403, f"Only an {rank} may do this, and your rank is {self.rank}. Nothing was changed.")


@dataclass(frozen=True)
class Admission:
    visitor: Visitor
    lapse: Callable[[], Awaitable[None]] | None = None  # returns once their token has expired, or they have signed out


def admit(scope: Scope, admission: Admission) -> None:
    scope[_KEY] = admission


def admission_of(request: Request) -> Admission | None:
    """None on a route of somebody else's application."""
    return request.scope.get(_KEY)


def visitor_of(request: Request) -> Visitor:
    """It has no default, so a request that nobody admitted gets nothing."""
    admission: Admission = request.scope[_KEY]
    return admission.visitor
