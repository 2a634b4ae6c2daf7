"""The store's cipher, on Temporal's payloads."""

import dataclasses
from collections.abc import Awaitable, Callable, Sequence

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.client import Client, ClientConfig, Plugin
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)
from temporalio.service import ConnectConfig, ServiceClient

from threadline.edges.store.cipher import SETTING, Cipher
from threadline.errors import SettingError

_ENCODING = b"binary/threadline-encrypted"


class Codec(PayloadCodec, WithSerializationContext):
    """Goes around the application's own codec. Plain payloads, as the Temporal CLI and UI send, pass through."""

    def __init__(self, cipher: Cipher, inner: PayloadCodec | None) -> None:
        self._cipher, self.inner = cipher, inner

    def with_context(self, context: SerializationContext) -> "Codec":
        if isinstance(self.inner, WithSerializationContext):
            return Codec(self._cipher, self.inner.with_context(context))
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return list(map(self._encrypt, await self.inner.encode(payloads) if self.inner else payloads))

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        opened = [
            Payload.FromString(self._cipher.decrypt(item.data)) if item.metadata.get("encoding") == _ENCODING else item
            for item in payloads
        ]
        return await self.inner.decode(opened) if self.inner else opened

    def _encrypt(self, payload: Payload) -> Payload:
        # The server has to recognise a null, which is how a memo is removed.
        if self._cipher.key_id is None or payload.metadata.get("encoding") == b"binary/null":
            return payload
        return Payload(metadata={"encoding": _ENCODING}, data=self._cipher.encrypt(payload.SerializeToString()))


def converter_with(converter: DataConverter, cipher: Cipher) -> DataConverter:
    inner = converter.payload_codec
    changed = dataclasses.replace(
        converter, payload_codec=Codec(cipher, inner.inner if isinstance(inner, Codec) else inner)
    )
    if cipher.key_id is None:
        return changed
    if converter.failure_converter_class is DefaultFailureConverter:
        return dataclasses.replace(changed, failure_converter_class=DefaultFailureConverterWithEncodedAttributes)
    converter.failure_converter.to_failure(ValueError("a trial"), converter.payload_converter, trial := Failure())
    if not trial.HasField("encoded_attributes"):
        raise SettingError(
            f"{SETTING} is set, but {converter.failure_converter_class.__name__} leaves error messages in the clear. "
            "Derive it from temporalio.converter.DefaultFailureConverterWithEncodedAttributes."
        )
    return changed


class _Encrypting(Plugin):
    """The last of a client's plugins, so that it has the last word on the converter."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def configure_client(self, config: ClientConfig) -> ClientConfig:
        config["data_converter"] = converter_with(config["data_converter"], self._cipher)
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        return await next(config)


def client_with(temporal: Client, cipher: Cipher) -> Client:
    """A client on the same connection, whose payloads go through the cipher.

    One with no key needs it too: it must stop at an encrypted payload, and not take it for nonsense.
    """
    config = temporal.config()
    theirs = [plugin for plugin in config["plugins"] if not isinstance(plugin, _Encrypting)]
    config["plugins"] = [*theirs, _Encrypting(cipher)]
    return Client(**config)
