"""Naming the proxy that took a request, since its failures look like the model's."""

import os
from urllib.parse import urlsplit
from urllib.request import proxy_bypass


def proxy_note(url: str) -> str:
    """Sentences to put before an error if the environment has a proxy for a URL. A client may ignore that."""
    parts = urlsplit(url)
    for name in (f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"):
        if (proxy := os.environ.get(name)) and not proxy_bypass(_address(url)):
            return (
                f"The request may have gone to the proxy at {_address(proxy)}, which {name} sets. "
                f"To reach the model directly, add {parts.hostname} to NO_PROXY. "
            )
    return ""


def _address(url: str) -> str:
    return url.split("://")[-1].rpartition("@")[2].partition("/")[0]
