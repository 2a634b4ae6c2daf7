"""One agent's conversation, and the part of it that the model sees."""

from dataclasses import dataclass, field

from threadline.journal.entries import Trimmed
from threadline.journal.records import Message

_IMAGE_TOKENS = 1000


@dataclass
class Thread:
    agent: str
    messages: list[Message] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # steps for the last reply's calls, until all have results
    instructions: str | None = None  # where a function computes them
    trim: Trimmed | None = None
    bare_until: int = 0  # messages before this one go to the model without provider fields
    tokens: int = 0  # about how long the next request is: the last reported count, plus what came since
    window: int | None = None
    model_calls: int = 0  # in this turn
    corrections: int = 0  # in this turn
    request: int = 0  # the index of the message that began this turn

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.tokens += estimate(message)

    def replace(self, messages: list[Message]) -> None:
        self.messages, self.trim, self.tokens, self.bare_until = [], None, 0, 0
        for message in messages:
            self.add(message)
        self.request = max((i for i, message in enumerate(messages) if message.role == "user"), default=0)

    def visible(self) -> list[Message]:
        """Exactly the messages that the next model call sends."""
        trim = self.trim or Trimmed(start=0)
        indexes = [*([] if trim.pinned is None else [trim.pinned]), *range(trim.start, len(self.messages))]
        shown = [self._shown(index, trim.clip) for index in indexes]
        if trim.summary is not None:
            shown.insert(0, Message(role="user", content=f"Summary of the conversation so far:\n{trim.summary}"))
        return shown

    def _shown(self, index: int, clip: int | None) -> Message:
        message = self.messages[index]
        if message.native and index < self.bare_until:
            message = message.model_copy(update={"native": None})
        if clip is not None and len(message.content) > clip:
            content = f"{message.content[:clip]}\n[{len(message.content) - clip} characters left out]"
            message = message.model_copy(update={"content": content, "native": None})
        return message


def estimate(message: Message) -> int:
    """Tokens, at four characters each. Reported usage corrects the total after every call."""
    characters = len(message.content) + sum(len(call.name) + len(call.arguments) for call in message.tool_calls)
    return 4 + characters // 4 + _IMAGE_TOKENS * len(message.images)
