"""ADK's `user:` and `app:` state, as memories."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from threadline.errors import DefinitionError, Refused
from threadline.hosts.adk.saved import APP, USER
from threadline.logic.programs.adapter import Run

MAX_KEYS = 10_000


def app_namespace(app: str) -> tuple[str, ...]:
    return "adk", app, "app"


def user_namespace(app: str, user: str) -> tuple[str, ...]:
    return "adk", app, "user", user


@dataclass(frozen=True)
class SharedState:
    run: Run
    app: str

    @property
    def user(self) -> str | None:
        user = self.run.context.get("user_id")
        if user is not None and (type(user) not in (str, int) or user == ""):
            raise DefinitionError(
                f"`user_id` in the session's context must be a string that isn't empty, not {user!r}."
            )
        return None if user is None else str(user)

    def _namespaces(self) -> dict[str, tuple[str, ...]]:
        """With no user, a session shares its `user:` state with no other."""
        own = ("adk", self.app, "session", self.run.session)
        return {APP: app_namespace(self.app), USER: user_namespace(self.app, self.user) if self.user else own}

    async def read(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for prefix, namespace in self._namespaces().items():
            found = await self.run.memory.search(namespace, limit=MAX_KEYS + 1)
            if len(found) > MAX_KEYS:
                raise DefinitionError(f"ADK's `{prefix}` state has over {MAX_KEYS} keys, which each turn has to read.")
            state |= {prefix + item.key: item.value for item in found if item.namespace == namespace}
        return dict(sorted(state.items()))

    async def write(self, changes: Mapping[str, Any]) -> None:
        for key, value in changes.items():
            kind, _, name = key.partition(":")
            try:
                await self.run.memory.put(self._namespaces()[f"{kind}:"], name, value)
            except Refused as error:
                raise DefinitionError(f"ADK's state[\"{key}\"] can't be saved. {error}") from None
