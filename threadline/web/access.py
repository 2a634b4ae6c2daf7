"""Who may use the page."""

import ipaddress

from threadline.errors import SettingError


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_token(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise SettingError(
            f'Whoever reaches the web page can read every session and approve any call, so on "{host}" it needs '
            "a token. Set THREADLINE_WEB_TOKEN or give --token, or leave --host out to serve this machine alone."
        )
