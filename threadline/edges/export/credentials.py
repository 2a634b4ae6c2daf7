"""The credential providers of OpenTelemetry's Python SDK, which renew tokens that expire."""

from importlib.metadata import entry_points
from typing import TypeVar

from threadline.credentials import masked
from threadline.errors import SettingError, explain

T = TypeVar("T")

_GROUP = "opentelemetry_otlp_credential_provider"


class NoCredentials(Exception):
    """A provider raised. That may pass, as when a new machine's metadata server isn't up yet, so work goes on."""


def provided(name: str, kind: type[T]) -> T:
    """Call a provider, for a `requests.Session` or `grpc.ChannelCredentials`. Raises SettingError or NoCredentials."""
    installed, what = entry_points(group=_GROUP), f'The OTLP credential provider "{name}"'
    if name not in installed.names:
        raise SettingError(
            f"{what} is not installed (installed: {', '.join(sorted(installed.names)) or 'none'}). "
            "Install its package, or correct OTEL_PYTHON_EXPORTER_OTLP_*_CREDENTIAL_PROVIDER."
        )
    try:
        provider = installed[name].load()
    except Exception as error:
        raise SettingError(f"{what} can't be imported. {explain(error)}") from error
    try:
        made = provider()
    except Exception as error:
        raise NoCredentials(masked(f"{what} failed. {explain(error)}")) from error
    if not isinstance(made, kind):
        raise SettingError(
            f"{what} gave a {type(made).__name__}, and this protocol needs a {kind.__name__}. "
            "Name the provider that is made for OTEL_EXPORTER_OTLP_PROTOCOL."
        )
    return made
