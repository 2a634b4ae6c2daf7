"""What users' content goes through on its way into the store."""


class Cipher:
    """Leaves it as it is."""

    def seal(self, data: bytes) -> bytes:
        return data

    def open(self, data: bytes) -> bytes:
        return bytes(data)
