"""The settings of sign-in, checked when the server starts."""

import ipaddress
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any
from urllib.parse import urlsplit

from threadline.errors import Refused, SettingError
from threadline.logic import labels

CALLBACK = "/auth/callback"

_PREFIX = "THREADLINE_OIDC_"
_LISTS = ("viewers", "approvers", "operators", "unconfined")
_ROLES = (list, tuple, set, frozenset)
_MIN_SECRET = 32  # characters
_MAX_HOURS = 24 * 30


@dataclass(frozen=True, kw_only=True)
class Oidc:
    """Sign-in with OpenID Connect. Each field is also a variable: `client_id` is THREADLINE_OIDC_CLIENT_ID.

    Args:
        issuer: The provider's URL, exactly as its tokens have it.
        client_id: The page's, at the provider.
        client_secret: None for a public client.
        cookie_secret: Signs the page's cookie. Default: `client_secret`.
        redirect_uri: The page's public URL and then /auth/callback. Default: from the request.
        audience: That of the API's bearer tokens. With none, the provider's tokens are refused.
        scope: What the page asks the provider for.
        name_claim: What the journal records as `by`. An `email` counts only if it is verified.
        roles_claim: A claim's name, or a path such as realm_access.roles.
        viewers: The roles that may read.
        approvers: Those that may also approve, reject and answer.
        operators: Those that may do everything.
        labels: For each label that confines a person, the claim that has its value.
        unconfined: The roles that `labels` doesn't confine.
        hours: How long a sign-in to the page lasts.
    """

    issuer: str
    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    cookie_secret: str | None = field(default=None, repr=False)
    redirect_uri: str | None = None
    audience: str | None = None
    scope: str = "openid email profile"
    name_claim: str = "email"
    roles_claim: str = "roles"
    viewers: Sequence[str] = ("threadline-viewer",)
    approvers: Sequence[str] = ("threadline-approver",)
    operators: Sequence[str] = ("threadline-operator",)
    labels: Mapping[str, str] = field(default_factory=dict)
    unconfined: Sequence[str] = ()
    hours: float = 8

    def __post_init__(self) -> None:
        for name in ("issuer", "client_id", "scope", "name_claim", "roles_claim"):
            if not (isinstance(value := getattr(self, name), str) and value):
                raise _wrong(name, "must be set, as text")
        for name in ("client_secret", "cookie_secret", "redirect_uri", "audience"):
            if not isinstance(getattr(self, name), str | None):
                raise _wrong(name, "must be one text")
        for name in _LISTS:
            roles = getattr(self, name)
            if not (isinstance(roles, _ROLES) and all(isinstance(role, str) and role for role in roles)):
                raise _wrong(name, 'must be a list of roles, such as ["support"]')
        if not is_protected(self.issuer):
            raise _wrong("issuer", "must be an https: URL, unless it is on this machine")
        if self.redirect_uri and not (
            self.redirect_uri.startswith(("http://", "https://")) and self.redirect_uri.endswith(CALLBACK)
        ):
            raise _wrong("redirect_uri", f"must look like https://agents.example.com{CALLBACK}")
        if "openid" not in self.scope.split():
            raise _wrong("scope", 'must include "openid"')
        if len(self.signing_secret) < _MIN_SECRET:
            raise _wrong(
                "cookie_secret",
                f"needs {_MIN_SECRET} characters or more, unless it is unset and the client's secret has that many. "
                "Make one with `threadline keygen`",
            )
        if not (isinstance(self.hours, int | float) and 0 < self.hours <= _MAX_HOURS):
            raise _wrong("hours", f"must be a number above 0, and at most {_MAX_HOURS}")
        if self.labels is None:
            raise _wrong("labels", "can't be None. To confine nobody, leave it out")
        try:
            object.__setattr__(self, "labels", labels.checked(self.labels))
        except Refused as error:
            raise _wrong("labels", f"must give a claim for each label. {str(error).rstrip('.')}") from None
        if self.unconfined and not self.labels:
            raise _wrong("labels", "is not set, so `unconfined` is not the exception that it seems: nobody is confined")

    @property
    def signing_secret(self) -> str:
        return self.cookie_secret or self.client_secret or ""


def oidc_or_setting(given: Oidc | None) -> Oidc | None:
    if isinstance(given, Oidc):
        return given
    if given is not None:
        raise SettingError(f"`oidc` must be a threadline.web.Oidc, not {type(given).__name__}.")
    known = {_PREFIX + each.name.upper(): each.name for each in fields(Oidc)}
    found = {name: text.strip() for name, text in os.environ.items() if name.startswith(_PREFIX) and text.strip()}
    if unknown := sorted(found.keys() - known.keys()):  # a misspelt LABELS would confine nobody
        raise SettingError(f"There is no setting {unknown[0]}. Those of sign-in are: {', '.join(known)}.")
    values = {known[name]: _parsed(known[name], text) for name, text in found.items()}
    if values and "labels" not in values and f"{_PREFIX}LABELS" in os.environ:  # as when a template lacks its value
        raise _wrong("labels", "is empty, which would show everybody every tenant. If that is meant, unset it")
    return Oidc(**{"issuer": "", "client_id": "", **values}) if values else None


def _parsed(name: str, text: str) -> Any:
    parts = [part.strip() for part in text.split(",")]
    try:
        if name == "labels":
            return labels.parsed(parts)
        return float(text) if name == "hours" else list(filter(None, parts)) if name in _LISTS else text
    except (Refused, ValueError):
        raise _wrong(name, f"must look like {'8' if name == 'hours' else 'tenant=org_id'}, not {text!r}") from None


def _wrong(name: str, how: str) -> SettingError:
    return SettingError(f"{_PREFIX}{name.upper()}, or `{name}` of `Oidc`, {how}.")


def token_or_setting(given: str | None) -> str | None:
    """Without the spaces and line ends that come with a copied one."""
    token = given or os.environ.get("THREADLINE_WEB_TOKEN") or None
    if token and not token.strip():
        raise SettingError("The token is only spaces. Set THREADLINE_WEB_TOKEN to a long random text.")
    return token and token.strip()


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_protected(url: str) -> bool:
    """Whether nobody on the network can read or change what goes to it."""
    try:
        scheme, host = (parts := urlsplit(url)).scheme, parts.hostname
    except ValueError:
        return False
    return bool(host) and (scheme == "https" or (scheme == "http" and is_loopback(host or "")))
