"""Restoring a session from a history whose payloads went through the application's own converter."""

import dataclasses
import uuid

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client as Temporal
from temporalio.converter import (
    DataConverter,
    ExternalStorage,
    PayloadCodec,
    StorageDriver,
    StorageDriverClaim,
    WithSerializationContext,
)

from tests.storage.helpers import desk, lose
from tests.support import ran, serving
from threadline.testing import call


class Bound(PayloadCodec, WithSerializationContext):
    """As one that signs each payload for its workflow or activity."""

    def __init__(self, context=None):
        self._label = repr([getattr(context, name, None) for name in ("workflow_id", "activity_type")]).encode()

    def with_context(self, context):
        return Bound(context)

    async def encode(self, payloads):
        return [Payload(metadata={"for": self._label}, data=item.SerializeToString()) for item in payloads]

    async def decode(self, payloads):
        assert all(item.metadata["for"] == self._label for item in payloads)
        return [Payload.FromString(item.data) for item in payloads]


class Shelf(StorageDriver):
    def __init__(self):
        self._kept = {}

    def name(self):
        return "shelf"

    async def store(self, context, payloads):
        keyed = {uuid.uuid4().hex: item.SerializeToString() for item in payloads}
        self._kept |= keyed
        return [StorageDriverClaim({"key": key}) for key in keyed]

    async def retrieve(self, context, claims):
        return [Payload.FromString(self._kept[claim.claim_data["key"]]) for claim in claims]


@pytest.mark.parametrize(
    "option",
    [{"payload_codec": Bound()}, {"external_storage": ExternalStorage(drivers=[Shelf()], payload_size_threshold=300)}],
    ids=["codec with context", "external storage"],
)
async def test_a_lost_store_is_restored_through_the_converter(option, env, server, model, sid):
    model.script = [call("refund", amount=5), "Refunded."]
    converter = dataclasses.replace(DataConverter.default, **option)
    async with serving(desk, temporal=await Temporal.connect(server.address, data_converter=converter)) as client:
        session = client.session(sid, desk)
        await session.send("Refund")
        before = await session.checkpoints()
        lose(client.store)

        assert (await session.approve()).reply == "Refunded." and ran() == ["refund"]
        assert (await session.checkpoints())[: len(before)] == before
