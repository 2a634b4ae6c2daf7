"""A real OpenID provider on loopback, and the people whom it knows."""

import base64
import hashlib
import json
import os
import sys
import uuid
from pathlib import Path

import httpx2
import pytest

from tests.support import ROOT
from threadline.edges.devserver.processes import LOOPBACK, Child, free_port, is_listening
from threadline.web import Oidc

INSTALLED = Path(os.environ.get("THREADLINE_TEST_VENV") or sys.prefix) / "oidc-provider" / "node_modules"


def person(name, *roles, **claims):
    return {"email": f"{name}@example.com", "email_verified": True, "roles": list(roles), "org": "acme"} | claims


PEOPLE = {
    "vera": person("vera", "threadline-viewer", "finance"),
    "dana": person("dana", "threadline-approver", "finance"),
    "omar": person("omar", "threadline-operator", "finance"),
    "gil": person("gil", "threadline-operator", org="globex"),
    "staff": person("staff", "threadline-viewer", "staff", org=None),
    "nobody": person("nobody", "finance"),
    "unverified": person("omar", "threadline-operator", email_verified=False),
}


class Realm:
    """One issuer. Its host is another site than 127.0.0.1 to a browser, as a real provider's is."""

    def __init__(self, port, people):
        self._port, self._people = port, people
        self.issuer = f"http://localhost:{port}/{uuid.uuid4().hex[:8]}"

    def another(self):
        return Realm(self._port, self._people)

    def knows(self, **changed):
        self._people.write_text(json.dumps(PEOPLE | changed))

    def oidc(self, **more):
        return Oidc(**{"issuer": self.issuer, "client_id": "page", "client_secret": "s" * 32, "audience": "api"} | more)

    async def do(self, what):
        """`rotate` its key, or `toggle` whether it is down."""
        async with agent() as http:
            (await http.post(f"{self.issuer}/test/{what}")).raise_for_status()

    async def sign_in(self, url, account):
        """Go through the provider's pages. Returns where it sends the browser back to."""
        async with agent() as http:
            while str(url).startswith(self.issuer):
                response = await http.get(url)
                if response.status_code == 200:
                    response = await http.post(url, data={"account": account})
                assert response.is_redirect, response.text
                url = response.next_request.url
        return url

    async def bearer(self, account, audience="api", seconds=600):
        """The header with an access token, got as a command-line client would."""
        verifier, own = "v" * 50, {"client_id": "public", "redirect_uri": "http://127.0.0.1/auth/callback"}
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
        asked = own | {"response_type": "code", "scope": "openid api", "resource": f"urn:{audience}:{seconds}"}
        asked |= {"code_challenge": challenge, "code_challenge_method": "S256"}
        back = await self.sign_in(httpx2.URL(f"{self.issuer}/auth", params=asked), account)
        async with agent() as http:
            form = own | {"grant_type": "authorization_code", "code": back.params["code"], "code_verifier": verifier}
            given = (await http.post(f"{self.issuer}/token", data=form)).raise_for_status().json()
        return {"Authorization": f"Bearer {given['access_token']}"}


def agent(url=""):
    """It speaks no TLS, so it loads no certificates."""
    return httpx2.AsyncClient(base_url=url, timeout=90, trust_env=False, verify=False)


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    assert INSTALLED.exists(), "These tests need an OpenID provider. Install it with: scripts/test-tools .venv"
    folder, port = tmp_path_factory.mktemp("provider"), free_port()
    command = ["node", str(ROOT / "tests/web/oidc/provider.cjs"), str(port), str(folder / "people.json")]
    process = Child(command, folder / "log", {"PATH": os.environ["PATH"], "NODE_PATH": str(INSTALLED)})
    try:
        assert process.wait_until(lambda: is_listening(LOOPBACK, port), 90), process.output
        yield port, folder / "people.json"
    finally:
        process.kill()


@pytest.fixture
def realm(provider, monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    made = Realm(*provider)
    made.knows()
    return made
