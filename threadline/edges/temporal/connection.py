"""Reaching the Temporal server, by the SDK's own settings."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from threadline.edges.steps import messages as m
from threadline.errors import ServerUnavailable, SettingError, ThreadlineError

if TYPE_CHECKING:
    from temporalio.client import Client, WorkflowExecutionDescription
    from temporalio.common import RawValue

RPC_TIMEOUT = timedelta(seconds=10)

_CONNECT_SECONDS = 10


def _config() -> dict[str, Any]:
    from temporalio.envconfig import ClientConfig

    try:
        return {"target_host": "localhost:7233", **ClientConfig.load_client_connect_config()}
    except (RuntimeError, ValueError, OSError) as error:
        raise SettingError(f"Temporal's settings can't be read: {error}") from None


def address() -> str:
    return str(_config()["target_host"])


async def connect_temporal(target: str | None = None) -> "Client":
    from temporalio.client import Client

    from threadline.edges.store.cipher import Cipher
    from threadline.edges.temporal.codec import client_with

    cipher = Cipher.from_env()
    config: dict[str, Any] = _config() | ({"target_host": target} if target else {})
    with reaching(config["target_host"]):
        try:
            return client_with(await asyncio.wait_for(Client.connect(**config), _CONNECT_SECONDS), cipher)
        except TimeoutError:
            raise RuntimeError(f"no connection within {_CONNECT_SECONDS} seconds") from None
        except ValueError as error:
            raise SettingError(f'"{config["target_host"]}" is not an address like localhost:7233 ({error}).') from None


@contextmanager
def reaching(target: str) -> Iterator[None]:
    """Turn the SDK's ways of saying that there is no server into one message."""
    from temporalio.service import RPCError, RPCStatusCode

    try:
        yield
    except (RPCError, RuntimeError) as error:
        if isinstance(error, RPCError):
            down = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)
            if error.status not in (*down, RPCStatusCode.UNKNOWN):
                raise ThreadlineError(f"The Temporal server at {target} refused: {error.message}") from error
        elif "connect" not in str(error).lower():
            raise
        detail = "" if "refused" in str(error).lower() else f" ({str(error)[:300]})"
        raise ServerUnavailable(
            f"No Temporal server answers at {target}{detail}. "
            "Start one with `threadline server` or `threadline dev`, or set TEMPORAL_ADDRESS."
        ) from error


async def signal_with_start(
    temporal: "Client", session: str, program: str, task_queue: str, name: str, text: str, start: m.Start
) -> None:
    await temporal.start_workflow(
        program,
        start,
        id=session,
        task_queue=task_queue,
        task_timeout=timedelta(seconds=m.WORKFLOW_TASK_SECONDS),
        start_signal=name,
        start_signal_args=[payload(text)],
        rpc_timeout=RPC_TIMEOUT,
    )


async def held_up_by(run: "WorkflowExecutionDescription") -> str | None:
    """Why no worker can take a run further, if that is so. The store may not be able to say."""
    memo = await run.memo() if run.close_time is None else {}
    cause: str | None = memo.get(m.STOPPED) or memo.get(m.STORE_AWAY)
    return cause


def holds_facts(run: "WorkflowExecutionDescription") -> bool:
    """Whether a run has something that no worker has put in the journal yet. The store doesn't know of that."""
    raw = run.raw_description
    kept_back = any(key in raw.workflow_execution_info.memo.fields for key in (m.STOPPED, m.HANDED_BACK, m.STORE_AWAY))
    return run.close_time is None and (kept_back or raw.HasField("pending_workflow_task"))


def payload(text: str) -> "RawValue":
    """JSON as it is written. The SDK's converter would sort the keys, and so change a checkpoint's hash."""
    from temporalio.api.common.v1 import Payload
    from temporalio.common import RawValue

    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=text.encode()))
