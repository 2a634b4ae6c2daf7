"""What is kept of a session, and what its readers are shown."""

import copy
from dataclasses import dataclass, field
from typing import Any, Self

from threadline.hosts.openai_agents.items import Item, as_conversation
from threadline.journal import tags
from threadline.logic.programs.adapter import Savepoint

Fields = dict[str, Any]  # a context object's, each in its saved form

LAST_AGENT, TRIPWIRE = "last_agent", "tripwire"


@dataclass
class Progress:
    """What it takes to run an unfinished turn again. A label names one call, or the end of one round of calls."""

    agent: str  # that it began with
    history: int  # how many items came before it
    input: list[Item]
    contexts: list[Fields]  # each state that the context has been in
    first_round: int = 0  # that a replay begins with. A round is one reply and its calls.
    next_round: int = 0  # the first that isn't in the conversation
    admitted: bool = False  # its input guardrails have passed
    ended: bool = False
    reached: dict[str, int] = field(default_factory=dict)  # by label, in order: the context's state then
    errors: dict[str, Any] = field(default_factory=dict)  # by label: what the model is told of a tool's exception
    checks: dict[str, str | None] = field(default_factory=dict)  # by label: a tool's input guardrails' objection
    discarded: dict[str, int] = field(default_factory=dict)  # by round: how many replies the SDK couldn't use
    early: list[Item] = field(default_factory=list)  # finished calls, with their results, whose siblings aren't
    called: list[str] = field(default_factory=list)  # the tools and handoffs of the reply that is under way
    edited: dict[str, Any] = field(default_factory=dict)  # by label: what an edit has made of an early result
    results: dict[str, Any] = field(default_factory=dict)  # of calls that changed the context, until they're recorded
    runs: dict[str, list[Any]] = field(default_factory=dict)  # by where they were begun: the inner runs, in order
    writes: dict[str, list[Any] | None] = field(default_factory=dict)  # by run: what it added to its own session

    def scope(self, round: int) -> str:
        return f"{round}.{self.discarded.get(str(round), 0)}"

    def edit_early(self, conversation: list[Item]) -> None:
        """A replay makes these calls from the recorded reply, so only their results can change. Raises ValueError."""
        early = []
        for call, result in zip(self.early[::2], self.early[1::2], strict=True):
            own = [item for item in conversation if item.get("call_id") == call["call_id"]]
            before, after = as_conversation([call, result]), as_conversation(own)
            if len(own) != 2 or after[:1] != before[:1]:
                raise ValueError(
                    f'the call of "{before[0].tool_calls[0].name}" belongs to a reply whose other calls are waiting. '
                    "Until they end, its result can be changed, but the call can't be changed or removed"
                )
            if after != before:
                self.edited[f"{self.scope(self.next_round)}/{call['call_id']}"] = own[1]["output"]
            early += own
        self.early = early


@dataclass
class Saved:
    items: list[Item] = field(default_factory=list)  # as a `Session` of the SDK holds them
    agent: str | None = None  # that has the conversation
    context: Fields = field(default_factory=dict)
    attached: dict[str, Any] = field(default_factory=dict)  # the session's own context, when the last turn began
    tripwire: dict[str, Any] | None = None  # that ended the last turn
    turn: Progress | None = None

    @classmethod
    def load(cls, form: Any) -> Self:
        """A copy whose lists and dicts may be changed, though not what they hold."""
        loaded = cls(**_copied(form or {}))
        loaded.turn = Progress(**_copied(form["turn"])) if loaded.turn else None
        return loaded

    def form(self) -> dict[str, Any]:
        return _copied(vars(self)) | {"turn": self.turn and _copied(vars(self.turn))}

    @property
    def conversation(self) -> list[Item]:
        """What a new turn would go on from."""
        if self.turn is None:
            return list(self.items)
        settled = {item.get("call_id") for item in self.items[self.turn.history :]}
        return self.items + [item for item in self.turn.early if item["call_id"] not in settled]

    def rewrite(self, conversation: list[Item], agent: str) -> None:
        """An unfinished turn goes on from the new conversation, with the reply and the calls that were under way."""
        self.items, self.agent = conversation, agent
        if turn := self.turn:
            under_way = {item["call_id"] for item in turn.early}
            turn.edit_early(conversation)
            self.items = [item for item in conversation if item.get("call_id") not in under_way]
            turn.agent, turn.history, turn.input, turn.first_round = agent, len(self.items), [], turn.next_round
            turn.contexts, turn.reached = [self.context], {}

    def savepoint(self) -> Savepoint:
        values = {**tags.untagged(self.context), LAST_AGENT: self.agent, TRIPWIRE: self.tripwire}
        following = [self.agent] if self.turn and not self.turn.ended and self.agent else []
        return Savepoint(self.form(), as_conversation(self.conversation), values, following, agent=self.agent)


def _copied(parts: dict[str, Any]) -> dict[str, Any]:
    return {name: copy.copy(part) for name, part in parts.items()}
