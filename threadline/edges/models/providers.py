"""From `Model.provider` to a `Provider`. Pydantic AI and the SDKs are imported only here, on a thread."""

import asyncio
import importlib
import inspect
from importlib.util import find_spec
from typing import Any

from threadline.edges.models.provider import Provider
from threadline.errors import SettingError, missing_extra
from threadline.logic.programs.options import Model, is_pydantic_ai

# Each named provider's SDK, and its module among Pydantic AI's models.
_MODULES = {
    "anthropic": ("anthropic", "anthropic"),
    "google": ("google.genai", "google"),
    "gemini": ("google.genai", "google"),
    "bedrock": ("boto3", "bedrock"),
}


def require_installed(model: Model) -> None:
    """Quick, since it imports nothing."""
    for package in ("pydantic_ai", _MODULES[model.provider][0]) if isinstance(model.provider, str) else ():
        if find_spec(package) is None:
            raise SettingError(missing_extra(f'Model "{model.name}" with provider="{model.provider}"', "providers"))


class Providers:
    """One for each worker. It closes the clients that it made, and leaves the application's own open."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, Any], Any] = {}  # Pydantic AI's providers, by name and `Model.client`
        self._making = asyncio.Lock()

    async def check(self, model: Model) -> None:
        """Load what the model needs, and raise DefinitionError for a wrong setting. It needs no credentials."""
        if isinstance(model.provider, str) or is_pydantic_ai(model.provider):
            async with self._making:
                await asyncio.to_thread(_check, model)

    async def of(self, model: Model) -> Provider:
        provider = model.provider
        if isinstance(provider, str):
            provider = await self._named(model)
        elif not is_pydantic_ai(provider):
            own: Provider = provider
            return own
        return await asyncio.to_thread(_adapted, provider, model.name)

    async def aclose(self) -> None:
        made, self._made = self._made, {}
        for (_, client), provider in made.items():
            if client is None:
                from threadline.edges.models.native.clients import close

                await close(provider)

    async def _named(self, model: Model) -> Any:
        if (key := (model.provider, model.client)) not in self._made:
            require_installed(model)
            async with self._making:
                if key not in self._made:
                    client = model.client() if callable(model.client) else model.client
                    client = await client if inspect.isawaitable(client) else client
                    if client is None and model.client is not None:
                        raise TypeError("the function given as `client` returned None.")
                    self._made[key] = await asyncio.to_thread(_provider, model.provider, client)
        return self._made[key]


def _provider(name: str, client: object) -> Any:
    from threadline.edges.models.native.clients import PROVIDERS

    return PROVIDERS[name](client)


def _adapted(provider: Any, name: str) -> Provider:
    from threadline.edges.models.native.adapter import Adapter

    return Adapter(provider, name)


def _check(model: Model) -> None:
    from threadline.edges.models.native import adapter, settings

    if isinstance(model.provider, str):
        modules = [importlib.import_module(f"pydantic_ai.models.{_MODULES[model.provider][1]}").__name__]
    else:
        modules = settings.modules_of(adapter.Adapter(model.provider, model.name).model)
    settings.checked(model, *modules)
