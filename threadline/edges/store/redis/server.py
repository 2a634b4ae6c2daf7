"""What a Redis server must be like to hold a store."""

import logging
from contextlib import suppress
from functools import cache

import redis

from threadline.errors import StoreError, StoreUnavailable

log = logging.getLogger("threadline")


def check_server(client: redis.Redis, name: str) -> None:
    """It goes by INFO where it can, since hosted services forbid CONFIG."""
    info = client.info()
    if info.get("loading"):  # until it has finished, it says that it has no append-only file
        raise StoreUnavailable(f"The Redis at {name} is still loading its data.")
    if info.get("cluster_enabled"):
        raise StoreError(f"The Redis at {name} has `cluster-enabled yes`. A store needs a single primary.")
    if info["role"] != "master":
        raise StoreUnavailable(f"The Redis at {name} is a replica. THREADLINE_STORE must name the primary.")
    if not info.get("aof_enabled"):
        raise StoreError(
            f"The Redis at {name} has `appendonly no`, so a restart would lose checkpoints. "
            "Set `appendonly yes` and `appendfsync always`."
        )
    if info.get("maxmemory") and (policy := info.get("maxmemory_policy", "")).startswith("allkeys"):
        raise StoreError(
            f"The Redis at {name} has `maxmemory-policy {policy}`, so it would evict parts of journals. "
            "Set `maxmemory-policy noeviction`."
        )


def warn_of_settings(client: redis.Redis, name: str) -> None:
    with suppress(redis.ResponseError):
        for setting, safe in (("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")):
            if (found := client.config_get(setting).get(setting, safe)) != safe:
                _warn(name, f"{setting} {found}", f"{setting} {safe}")


@cache
def _warn(name: str, found: str, safe: str) -> None:
    log.warning("The Redis at %s has `%s`, so a crash can lose its last writes. Set `%s`.", name, found, safe)
