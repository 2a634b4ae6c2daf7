"""A journal as the conversation that the customer has seen. It does no I/O.

That is not the model's conversation: it has blocked messages and tools' questions, and no text that awaits a check.
"""

from collections.abc import Iterable, Sequence

from ag_ui import core as ag

from threadline.errors import StoreError
from threadline.journal import entries as e
from threadline.journal.checkpoint import Checkpoint
from threadline.journal.records import Message
from threadline.logic.state import State
from threadline.logic.streaming import StreamEvent, StreamReader
from threadline.web.ag_ui.chat import Chat, id_of, is_reply
from threadline.web.ag_ui.messages import OWN, ROLES, calls_of, conversation, is_own, substance, user_message

_KEYED = "message:"  # how the id of a message's signal begins, if it has a message id


class Transcript:
    def __init__(self, session: str) -> None:
        self.session = session
        self.history: list[ag.Message] = []  # what the session opened with
        self.said: dict[str, ag.UserMessage] = {}  # every message that it has taken, also those edited away
        self._reader, self._chat = StreamReader("1.0.0.0", None), Chat(quiet=True)

    @property
    def state(self) -> State:
        return self._reader.state

    @property
    def cursor(self) -> str:
        """Where a stream goes on from here."""
        return self._reader.rest().cursor

    @property
    def reply(self) -> str | None:
        return self._chat.reply

    @property
    def messages(self) -> list[ag.Message]:
        """A reply that is being written is there with no text, to keep its place."""
        writing = self._reader.replying
        return [
            message
            for message in self._chat.messages
            if message.role != "assistant"
            or message.content
            or calls_of(message)
            or (writing and message.id == id_of(writing.id))
        ]

    def add(self, checkpoints: Iterable[Checkpoint]) -> None:
        for checkpoint in checkpoints:
            if self.state.seq and checkpoint.parent_hash != self.state.hash:
                raise StoreError(f'The store went back, and session "{self.session}" has taken another way.')
            before = self._before_rewrite(checkpoint)
            events = self._reader.take(self.session, [checkpoint], None)
            placed: list[tuple[int, StreamEvent | e.Entry]] = [(_index(event), event) for event in events]
            for index, item in sorted([*placed, *enumerate(checkpoint.entries)], key=lambda pair: pair[0]):
                if isinstance(item, StreamEvent):
                    self._event(item)
                elif isinstance(item, e.Received):
                    self._received(item, f"{checkpoint.seq}.{index}")
                elif isinstance(item, e.Changed) and item.field == "messages" and self.state.kind == "agent":
                    self._edited([Message.model_validate(each) for each in item.value], f"{checkpoint.seq}.{index}")
                elif isinstance(item, e.Saved) and before is not None:
                    self._saved(item, before, f"{checkpoint.seq}.{index}")

    def _before_rewrite(self, checkpoint: Checkpoint) -> list[Message] | None:
        """A hosted conversation that an edit or an import may replace. What its framework trims has still been seen."""
        saves = [entry for entry in checkpoint.entries if isinstance(entry, e.Saved)]
        is_outside = saves and (self.state.hosting.imported or any(entry.step is None for entry in saves))
        return list(self.state.threads[e.MAIN].messages) if is_outside and e.MAIN in self.state.threads else None

    def _event(self, event: StreamEvent) -> None:
        if is_reply(event) and event.phase == "started":  # so that it stands before a message that interrupts it
            self._chat.assistant(id_of(event.step), event.agent)
        self._chat.take(event)

    def _received(self, entry: e.Received, place: str) -> None:
        if entry.history:
            self.history = conversation("history", entry.history)
            self._chat.replace(self.history)
        signal = entry.signal or ""
        id = signal.removeprefix(_KEYED)
        if id in (signal, "") or id in self.said or is_own(id):  # a fork may take an id a second time
            id = f"{OWN}{place}"
        self.said[id] = user_message(id, entry.message)
        self._chat.messages.append(self.said[id])

    def _saved(self, entry: e.Saved, before: list[Message], place: str) -> None:
        if entry.messages or self.state.threads[e.MAIN].messages[: len(before)] != before:
            self._edited([*before[: entry.keeps], *entry.messages], place)

    def _edited(self, given: list[Message], place: str) -> None:
        messages = conversation(place, given)
        if messages and calls_of(last := messages[-1]):  # they are still open, so their ids must stay
            caller = self._chat.assistant(id_of(self.reply), None)
            tail = self._chat.messages[self._chat.messages.index(caller) + 1 :]
            messages[-1:] = [caller.model_copy(update={"content": last.content}), *tail]
        self.history, kept = [], {message.id for message in messages}
        self._chat.replace([*messages, *(message for message in self._queued() if message.id not in kept)])

    def _queued(self) -> list[ag.UserMessage]:
        """An edit doesn't reach them, and they are still to be answered."""
        numbers = {queued.number for queued in self.state.inbox}
        return [message for number, message in enumerate(self.said.values(), 1) if number in numbers]


def _index(event: StreamEvent) -> int:
    """Of the first entry in its checkpoint that doesn't come before it."""
    return int(event.cursor.split(".")[1])


def with_own_copies(
    messages: Sequence[ag.Message], history: Sequence[ag.Message], theirs: Sequence[ag.Message]
) -> list[ag.Message]:
    """The messages, with a front end's own copy of each that it wrote, so that it keeps its ids and metadata.

    history: those of them that the session opened with, whose first ids it doesn't keep.
    """
    users = {message.id: message for message in theirs if message.role == "user"}
    kept = [own if (own := users.get(each.id)) and substance(own) == substance(each) else each for each in messages]
    opening = [message for message in theirs if message.role in ROLES][: len(history)]
    ids = [each.id for message in opening for each in (message, *calls_of(message))]
    others = {message.id for message in messages[len(history) :]}
    are_distinct = len(set(ids)) == len(ids) and not any(is_own(id) or id in others for id in ids)
    if are_distinct and list(map(substance, opening)) == list(map(substance, history)):
        kept[: len(history)] = opening
    return kept
