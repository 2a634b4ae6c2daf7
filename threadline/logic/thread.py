"""One agent's conversation, and the part of it that the model sees."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from threadline.journal.entries import Trimmed
from threadline.journal.records import Message
from threadline.logic.programs import files

_IMAGE_TOKENS = 1000  # and the least for a document, whose bytes say little about its tokens
_MIN_CLIP = 200
_WHOLE = Trimmed(start=0)
_SUMMARISE = (
    "Summarise the conversation below for the assistant that will carry it on without seeing it. Keep the "
    "user's goals, decisions, names, ids and amounts, what tools returned, and what is still to be done. "
    "Use at most {words} words."
)


@dataclass
class Held:
    """A message on its way into a thread."""

    message: Message
    passed: bool = False  # its check, or it needs none


@dataclass
class Thread:
    agent: str
    messages: list[Message] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # steps for the last reply's calls, until all have results
    instructions: str | None = None  # where a function computes them
    accepted: Trimmed = _WHOLE  # the trim under which the model last replied
    bare_until: int = 0  # messages before this one go to the model without provider fields
    tokens: int = 0  # about how long the next request is: the last reported count, plus what came since
    window: int | None = None
    model_calls: int = 0  # in this turn
    corrections: int = 0  # in this turn
    request: int = 0  # the index of the message that began this turn
    first_agent: str = ""
    next_agent: str | None = None  # the one that it goes to when its open calls have their results
    held: deque[Held] = field(default_factory=deque)  # the first waits for its check, and the rest behind it
    refusal: str | None = None  # the reply of the check that has ended this turn
    _trim: Trimmed = _WHOLE
    _clip_until: int = 0

    def __post_init__(self) -> None:
        self.first_agent = self.first_agent or self.agent

    @property
    def checked_by(self) -> list[str]:
        """A handoff must not be a way round the checks of the agent that the conversation began with."""
        return list(dict.fromkeys((self.first_agent, self.agent)))

    @property
    def trim(self) -> Trimmed:
        return self._trim

    @trim.setter
    def trim(self, trim: Trimmed) -> None:
        """A clip is for the messages that didn't fit, not for those still to come."""
        self._trim, self._clip_until = trim, len(self.messages)

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.tokens += estimate(message)
        if message.role == "assistant":
            self.accepted = self._trim

    def release(self) -> None:
        while self.held and self.held[0].passed:
            message = self.held.popleft().message
            self.request = len(self.messages) if message.role == "user" else self.request
            self.add(message)

    def end_calls(self, results: list[Message]) -> None:
        for message in results:
            self.add(message)
        self.calls = []
        if self.next_agent:
            self.agent, self.next_agent, self.instructions, self.window = self.next_agent, None, None, None
            self.corrections = 0
            if self._trim != _WHOLE:  # it was made for another model's window
                self.trim = self.accepted = _WHOLE
                self.tokens = sum(map(estimate, self.messages))

    def replace(self, messages: list[Message]) -> None:
        self.messages, self.tokens, self.bare_until = [], 0, 0
        self.trim = self.accepted = _WHOLE
        for message in messages:
            self.add(message)
        self.request = max((i for i, message in enumerate(messages) if message.role == "user"), default=0)

    def visible(self) -> list[Message]:
        """Exactly the messages that the next model call sends."""
        trim = self._trim
        indexes = [*([] if trim.pinned is None else [trim.pinned]), *range(trim.start, len(self.messages))]
        messages, whole_from = self.messages, max(self.bare_until, 0 if trim.clip is None else self._clip_until)
        shown = [
            self._shown(index) if index < whole_from or message.files else message
            for index in indexes
            if (message := messages[index]).role != "assistant" or message.tool_calls or not self._asked_again(index)
        ]
        if trim.summary is not None:
            summary = f"Summary of the conversation so far:\n{trim.summary}"
            shown.insert(0, Message(role="user", content=summary))
        return shown

    @property
    def wants_another_reply(self) -> bool:
        """Whether the last message is an empty reply, and the first of its kind. A second one stands."""
        return is_empty_reply(self.messages[-1]) and not any(map(is_empty_reply, self.messages[-2:-1]))

    def _asked_again(self, index: int) -> bool:
        if not is_empty_reply(self.messages[index]):
            return False
        return (
            self.wants_another_reply
            if index + 1 == len(self.messages)
            else self.messages[index + 1].role == "assistant"
        )

    def shown_length(self, index: int) -> int:
        length, clip = full_length(self.messages[index]), self._trim.clip
        return length if clip is None or index >= self._clip_until else min(length, clip)

    def _shown(self, index: int) -> Message:
        message = files.with_texts(self.messages[index])
        if message.native and index < self.bare_until:
            message = message.model_copy(update={"native": None})
        if index >= self._clip_until or (clip := self._trim.clip) is None:
            return message
        room, too_large = clip - len(message.content), []
        if room < 0:
            content = f"{message.content[:clip]}\n[{-room} characters left out]"
            message = message.model_copy(update={"content": content, "native": None})
        for file in message.files:
            if (length := _file_length(files.size(file))) > room:
                too_large.append(file)
            else:
                room -= length
        return files.left_out(message, too_large, "it doesn't fit the model's window")

    def summary_prompt(self, cut: Mapping[str, Any]) -> tuple[str, list[Message]]:
        """The instructions and messages of a summary step with these arguments. They fit the window."""
        lines = [
            f"{message.role}: {files.in_words(files.with_texts(message))}"
            + "".join(f" [calls {call.name} with {call.arguments}]" for call in message.tool_calls)
            for message in self.messages[self._trim.start : cut["start"]]
        ]
        most = fair_share([len(line) for line in lines], 5 * cut["tokens"])
        earlier = [f"Earlier summary: {self._trim.summary}"] if self._trim.summary else []
        transcript = "\n".join([*earlier, *(line[:most] for line in lines)])
        words = min(summary_length(cut["tokens"]) // 8, 1000)
        return _SUMMARISE.format(words=words), [Message(role="user", content=transcript)]


def is_empty_reply(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls and not message.content.strip()


def estimate(message: Message) -> int:
    """Tokens, at four characters each. Reported usage corrects the total after every call."""
    characters = len(message.content) + sum(len(c.name) + len(c.arguments) for c in message.tool_calls)
    texts = [files.size(file) for file in message.files if files.is_text(file)]
    return 4 + (characters + sum(texts)) // 4 + _IMAGE_TOKENS * (len(message.images) + len(message.files) - len(texts))


def full_length(message: Message) -> int:
    """What a clip is measured against: characters of text, and bytes of other files, which stay or go whole."""
    message = files.with_texts(message)
    return len(message.content) + sum(_file_length(files.size(file)) for file in message.files)


def _file_length(size: int) -> int:
    return max(size, 4 * _IMAGE_TOKENS)


def fair_share(lengths: list[int], total: int) -> int:
    """How long one text may be, for all to fit in `total`. What short ones leave goes to the rest."""
    for position, length in enumerate(sorted(lengths)):
        if length > (share := total // (len(lengths) - position)):
            return max(share, _MIN_CLIP)
        total -= length
    return max([_MIN_CLIP, *lengths])


def summary_length(tokens: int) -> int:
    """The most characters of a summary that stands before `tokens` of messages: an eighth of the window."""
    return max(tokens, 2 * _MIN_CLIP)
