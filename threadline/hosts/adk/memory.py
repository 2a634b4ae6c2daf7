"""ADK's `user:` and `app:` state, as memories."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from threadline.errors import DefinitionError, Refused
from threadline.hosts.adk.saved import APP, USER, Saved
from threadline.journal.values import fingerprint, same
from threadline.logic.programs.adapter import Run
from threadline.logic.programs.context import MemoryItem

MAX_KEYS = 10_000
_NOBODY = "threadline-session-"
_LATE_FOR = 30 * 86_400  # seconds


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
        if str(user).startswith(_NOBODY):
            raise DefinitionError(f'`user_id` can\'t begin with "{_NOBODY}", which is for sessions that have none.')
        return None if user is None else str(user)

    @property
    def user_id(self) -> str:
        """For ADK, whose artifacts, memories and credentials go by it."""
        return self.user or _NOBODY + self.run.session

    def _namespaces(self) -> dict[str, tuple[str, ...]]:
        """With no user, a session shares its `user:` state with no other."""
        own = ("adk", self.app, "session", self.run.session)
        return {APP: app_namespace(self.app), USER: user_namespace(self.app, self.user) if self.user else own}

    async def read(self) -> dict[str, Any]:
        return {key: item.value for key, item in (await self._items()).items()}

    async def changes_to(self, known: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Each new value in a list, which is empty if the key is gone. A replay makes its own writes itself."""
        items = await self._items()
        return {key: [] for key in known if key not in items} | {
            key: [item.value]
            for key, item in items.items()
            if item.written_by != self.run.session and not (key in known and same(known[key], item.value))
        }

    async def _items(self) -> dict[str, MemoryItem]:
        state: dict[str, MemoryItem] = {}
        for prefix, namespace in self._namespaces().items():
            found = await self.run.memory.search(namespace, limit=MAX_KEYS + 1)
            if len(found) > MAX_KEYS:
                raise DefinitionError(f"ADK's `{prefix}` state has over {MAX_KEYS} keys, which each turn has to read.")
            state |= {prefix + item.key: item for item in found if item.namespace == namespace}
        return dict(sorted(state.items()))

    async def write(self, changes: Mapping[str, Any]) -> None:
        for key, value in changes.items():
            kind, _, name = key.partition(":")
            try:
                await self.run.memory.put(self._namespaces()[f"{kind}:"], name, value)
            except Refused as error:
                raise DefinitionError(f"ADK's state[\"{key}\"] can't be saved. {error}") from None

    @property
    def _late(self) -> tuple[str, ...]:
        return "adk", self.app, "late", self.run.session

    async def leave_late(self, call: str, state: dict[str, Any], before: dict[str, Any]) -> None:
        """For the next turn: what a call wrote to the session's own state after its turn was cancelled."""
        await self.run.memory.put(self._late, fingerprint(call), {"state": state, "before": before}, ttl=_LATE_FOR)

    async def with_late(self, saved: Saved) -> Saved:
        """But for keys that a later turn has changed."""
        found = await self.run.memory.search(self._late, limit=MAX_KEYS) if saved.late else []
        calls, state = {fingerprint(call): call for call in saved.late}, dict(saved.state)
        for item in sorted(found, key=lambda item: item.updated_at):
            if calls.pop(item.key, None):
                written, before = item.value["state"], item.value["before"]
                state |= {key: form for key, form in written.items() if same(state.get(key), before.get(key))}
        return replace(saved, state=state, late=list(calls.values()))
