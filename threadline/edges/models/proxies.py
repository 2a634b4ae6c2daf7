"""Naming the proxy that took a request, since its failures look like the model's."""

import os
from urllib.parse import urlsplit

import openai


def proxy_note(client: openai.AsyncOpenAI) -> str | None:
    """A sentence on the proxy between a client and its server, or None if there is none."""
    url, http = client.base_url, client._client
    if http._transport_for_url(url) is http._transport:  # only the client knows what it made of NO_PROXY
        return None
    for name in (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        if http.trust_env and (value := os.environ.get(name)):
            address = urlsplit(value if "://" in value else f"//{value}").netloc.rpartition("@")[2]
            return (
                f"The request went to the proxy at {address}, which {name} sets. "
                f"To reach the model directly, add {url.host} to NO_PROXY."
            )
    return None
