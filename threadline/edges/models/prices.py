"""Tokens, cost and window, from a reply's usage and the price list that ships with `genai-prices`."""

import re
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider

from threadline.edges.models.profiles import profile_for
from threadline.journal.records import Usage

# Where the GenAI conventions have another name for a provider than the price list has.
_CONVENTIONAL = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
}
_CACHE_WRITES = (
    "input_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_tokens",
    "cache_creation_input_tokens",
)
_HOUR_CACHE_WRITES = (
    "cache_creation.ephemeral_1h_input_tokens",
    "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
)
_OPENAI = re.compile(r"https://([\w-]+\.)?api\.openai\.com(?:[:/]|$)")


@dataclass(frozen=True)
class Host:
    """Who is behind a URL. `id` is the price list's name, and None for a gateway or a local server."""

    id: str | None

    @property
    def provider(self) -> str:
        return _CONVENTIONAL.get(self.id, self.id) if self.id else "openai"

    def window(self, *names: str) -> int | None:
        listed = self._listed(names)
        return listed[1].context_window if listed else None

    def usage(self, envelope: dict[str, Any], *names: str) -> Usage:
        reported = envelope.get("usage")
        if not isinstance(reported, dict) or not (usage := _counted(reported)).tokens:
            return Usage(cost=None)
        cost = _charged(reported) if profile_for(self.id).reports_cost or "is_byok" in reported else None
        if cost is None:
            cost = self._cost(usage, reported, envelope.get("service_tier"), names)
        return usage.model_copy(update={"cost": cost})

    def priced(self, usage: Usage, *names: str) -> Usage:
        """For tokens that another client has counted."""
        return usage.model_copy(update={"cost": self._cost(usage, {}, None, names) if usage.tokens else None})

    def _cost(self, usage: Usage, reported: dict[str, Any], tier: object, names: tuple[str, ...]) -> float | None:
        if not (listed := self._listed(names)):
            return None
        read = min(usage.cached_tokens, usage.input_tokens)
        written = min(_count(reported, *_CACHE_WRITES), usage.input_tokens - read)
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(_count(reported, *_HOUR_CACHE_WRITES), written),
        )
        context = {"service_tier": tier} if isinstance(tier, str) else None
        try:
            price = listed[1].calc_price(counts, listed[0], price_context=context).total_price
        except ValueError:
            return None
        return float(price) or None  # the list has models with no prices, which isn't to say that they are free

    def _listed(self, names: tuple[str, ...]) -> tuple[Provider, ModelInfo] | None:
        return next(filter(None, (_find(self.id, name) for name in names)), None)


@lru_cache(maxsize=256)
def host_at(url: str) -> Host:
    if _OPENAI.match(url):
        return Host("openai")
    try:
        return Host(get_snapshot().find_provider(None, None, url).id)
    except LookupError:
        return Host(None)


@lru_cache(maxsize=1024)
def _find(host: str | None, name: str) -> tuple[Provider, ModelInfo] | None:
    if host is None and ":" in name and not name.startswith("ft:"):
        return None  # a tag such as `deepseek-r1:7b` is a local copy, not its maker's service
    try:
        return get_snapshot().find_provider_model(name, None, host, None)
    except LookupError:
        return None


def _number(reported: Any, path: str) -> float | None:
    for name in path.split("."):
        reported = reported.get(name) if isinstance(reported, dict) else None
    return float(reported) if isinstance(reported, int | float) and 0 <= reported < 1e12 else None


def _count(reported: dict[str, Any], *paths: str) -> int:
    return int(next(filter(None, (_number(reported, path) for path in paths)), 0))


def _charged(reported: dict[str, Any]) -> float | None:
    """OpenRouter's own figure. With the user's own key that is only its fee, and the provider bills the rest."""
    cost = _number(reported, "cost")
    if not reported.get("is_byok"):
        return cost
    upstream = _number(reported, "cost_details.upstream_inference_cost")
    return None if upstream is None else upstream + (cost or 0)


def _counted(reported: dict[str, Any]) -> Usage:
    count = partial(_count, reported)
    read, written = count("input_tokens", "prompt_tokens"), count("output_tokens", "completion_tokens")
    # Gemini and xAI bill thinking as output, but count it only in the total.
    hidden = max(count("total_tokens") - read - written, 0) if read else 0
    reasoning = count("output_tokens_details.reasoning_tokens", "completion_tokens_details.reasoning_tokens")
    return Usage(
        input_tokens=read,
        output_tokens=written + hidden,
        cached_tokens=count(
            "input_tokens_details.cached_tokens",
            "prompt_tokens_details.cached_tokens",
            "prompt_cache_hit_tokens",
            "cache_read_input_tokens",
        ),
        reasoning_tokens=reasoning or hidden,
    )
