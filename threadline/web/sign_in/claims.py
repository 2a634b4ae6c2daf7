"""From a provider's verified claims to a visitor. Whatever is missing or odd lets nobody in."""

from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException

from threadline.errors import Refused
from threadline.logic.labels import checked
from threadline.web.sign_in.settings import Oidc
from threadline.web.visitor import Rank, Visitor

Claims = Mapping[str, Any]

_MAX_NAME = 200


def visitor_from(claims: Claims, oidc: Oidc) -> Visitor:
    """Raises a 403 that says what the person lacks."""
    name, roles = _name(claims, oidc.name_claim), _claim(claims, oidc.roles_claim)
    roles = [roles] if isinstance(roles, str) else roles
    if not (isinstance(roles, list) and all(isinstance(role, str) and role.isprintable() for role in roles)):
        roles = []
    ranks: dict[Rank, Any] = {"operator": oidc.operators, "approver": oidc.approvers, "viewer": oidc.viewers}
    rank = next((rank for rank, named in ranks.items() if not set(named).isdisjoint(roles)), None)
    if rank is None:
        raise _refusal(f'{name} has no role in the claim "{oidc.roles_claim}" that gives access here.')
    confining = oidc.labels if set(oidc.unconfined).isdisjoint(roles) else {}
    labels: dict[str, str] = {}
    for key, claim in confining.items():
        try:
            labels |= checked({key: _claim(claims, claim)})
        except Refused:
            raise _refusal(f'The claim "{claim}" of {name} must be one text that names their {key}.') from None
    return Visitor(name, list(dict.fromkeys(roles)), rank, labels)


def is_complete(claims: Claims, oidc: Oidc) -> bool:
    needed = [oidc.name_claim, oidc.roles_claim, *oidc.labels.values()]
    needed += ["email_verified"] if oidc.name_claim == "email" else []
    return all(_claim(claims, name) is not None for name in needed)


def _name(claims: Claims, claim: str) -> str:
    """No other claim stands in for it, or one person could approve under each."""
    name = _claim(claims, claim)
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _MAX_NAME):
        raise _refusal(f'The provider gave no name in the claim "{claim}".')
    verified = claims.get("email_verified")
    if claim == "email" and not (verified is True or verified == "true"):  # some providers send text
        raise _refusal(f"The provider has not verified the address {name}.")
    return name.strip()


def _claim(claims: Claims, name: str) -> Any:
    """By its whole name first, since a claim that is named by a URL has dots too."""
    if name in claims:
        return claims[name]
    found: Any = claims
    for part in name.split("."):
        found = found.get(part) if isinstance(found, Mapping) else None
    return found


def _refusal(cause: str) -> HTTPException:
    return HTTPException(403, f"{cause} Ask whoever runs your sign-in.")
