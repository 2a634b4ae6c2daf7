"""Making sure that the namespace has the search attribute, since a workflow that sets an unknown one can't go on."""

import asyncio
import logging
import time
from contextlib import suppress
from shlex import quote

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from threadline.edges.steps import messages as m
from threadline.errors import SettingError

log = logging.getLogger("threadline")

_SPREADS_WITHIN = 20.0  # seconds, in which the server's caches learn of a new attribute
_CHECK_EVERY = 60.0


async def require(temporal: Client) -> None:
    """Register the attribute if it is missing. Raises SettingError where that takes an operator."""
    try:
        if await _is_known(temporal):
            return
        await _register(temporal)
        deadline = time.monotonic() + _SPREADS_WITHIN
        while time.monotonic() < deadline:
            if await _is_known(temporal):
                return
            await asyncio.sleep(0.25)
        problem = "one of that name has another type, or the server has yet to take it up"
    except RPCError as error:
        problem = error.message.rstrip(".")
    namespace = quote(temporal.namespace)
    raise SettingError(
        f'search_attributes=True needs the Keyword attribute {m.STATUS_ATTRIBUTE} in namespace "{temporal.namespace}", '
        f"and this worker could neither use nor register it ({problem}). Run:\n"
        f"  temporal operator search-attribute create --namespace {namespace} --name {m.STATUS_ATTRIBUTE} "
        "--type Keyword\nor on Temporal Cloud:\n"
        f"  tcld namespace search-attributes add --namespace {namespace} "
        f"--search-attribute {m.STATUS_ATTRIBUTE}=Keyword"
    )


async def keep(temporal: Client) -> None:
    """If somebody removes it, workflows that set it fail their tasks until it is back."""
    while True:
        await asyncio.sleep(_CHECK_EVERY)
        try:
            with suppress(RPCError):  # the server is away
                if not await _is_known(temporal):
                    await require(temporal)
        except SettingError as error:
            log.error("%s", error)


async def _is_known(temporal: Client) -> bool:
    """By a query, since Temporal Cloud doesn't let a worker list attributes."""
    try:
        await temporal.count_workflows(f"{m.STATUS_ATTRIBUTE} = 'failed'")
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        return False
    return True


async def _register(temporal: Client) -> None:
    wanted = {m.STATUS_ATTRIBUTE: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
    try:
        request = AddSearchAttributesRequest(namespace=temporal.namespace, search_attributes=wanted)
        await temporal.operator_service.add_search_attributes(request)
    except RPCError as error:
        # Another worker may have come first.
        if error.status != RPCStatusCode.ALREADY_EXISTS and not await _is_known(temporal):
            raise
