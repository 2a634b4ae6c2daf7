"""What users' content goes through on its way into the store and into Temporal: AES-256-GCM, if a key is set."""

import base64
import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from threadline.errors import DamagedJournal, SettingError, WrongKey, missing_extra

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SETTING = "THREADLINE_ENCRYPTION_KEY"

# Encrypted data is the mark, the key's id, a nonce and the ciphertext. Neither UTF-8 nor a unit vector begins so.
_MARK = b"\xfeTL\xff"
_HEADER = len(_MARK) + 4
_NONCE = 12


class Cipher:
    """The first key encrypts, and any of them decrypts. With none, data is left as it is."""

    def __init__(self, keys: Sequence[bytes] = ()) -> None:
        self._keys: dict[str, AESGCM] = {}
        for key in keys:
            try:
                from cryptography.hazmat.primitives.ciphers import aead
            except ImportError:
                raise SettingError(missing_extra(SETTING, "encryption")) from None
            self._keys[hashlib.sha256(b"threadline key id" + key).hexdigest()[:8]] = aead.AESGCM(key)
        self.key_id = next(iter(self._keys), None)

    @classmethod
    def from_env(cls) -> "Cipher":
        text = os.environ.get(SETTING, "").strip()
        return cls([_parse(part.strip(), number) for number, part in enumerate(text.split(","), 1)] if text else ())

    def encrypt(self, data: bytes) -> bytes:
        if self.key_id is None:
            return data
        header, nonce = _MARK + bytes.fromhex(self.key_id), os.urandom(_NONCE)
        return header + nonce + self._keys[self.key_id].encrypt(nonce, data, header)

    def decrypt(self, data: bytes) -> bytes:
        """What was written before there was a key comes back as it is."""
        data = bytes(data)
        if (key_id := encrypted_with(data)) is None:
            return data
        self.require([key_id], "This data")
        from cryptography.exceptions import InvalidTag

        body = _HEADER + _NONCE
        try:
            return self._keys[key_id].decrypt(data[_HEADER:body], data[body:], data[:_HEADER])
        except (InvalidTag, ValueError):
            raise DamagedJournal(
                "Encrypted data was altered after it was written.", "Run `threadline rebuild`, or restore a backup."
            ) from None

    def require(self, key_ids: Iterable[str], what: str) -> None:
        if missing := sorted(set(key_ids) - self._keys.keys()):
            has = f"holds only {', '.join(self._keys)}" if self._keys else "is not set"
            raise WrongKey(
                f"{what} is encrypted with the key whose id is {missing[0]}, and {SETTING} {has}. "
                "Set it to that key, or add the key after a comma."
            )


def encrypted_with(data: bytes) -> str | None:
    """The id of the key, or None for data in the clear."""
    return data[len(_MARK) : _HEADER].hex() if data.startswith(_MARK) else None


def new_key() -> str:
    return base64.urlsafe_b64encode(os.urandom(32)).decode()


def _parse(text: str, number: int) -> bytes:
    try:
        key = base64.b64decode(text.rstrip("=") + "=", altchars=b"-_", validate=True)
    except ValueError:
        key = b""
    if len(key) != 32:
        raise SettingError(f"Key {number} of {SETTING} is not 32 bytes in base64. Make one with: threadline keygen")
    return key
