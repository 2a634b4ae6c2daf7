"""What the two APIs share: the request, the reply as it arrives, and the rules for calls and native data."""

import mimetypes
import re
import secrets
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from threadline.edges.models.profiles import Profile
from threadline.edges.models.schemas import is_strict, output_format, tool_schema, unreferenced
from threadline.journal.records import Api, Attachment, Call, Message, Native, ToolSpec
from threadline.journal.values import clean, dumps, fingerprint, plain
from threadline.logic.programs.options import Model
from threadline.logic.thinking import AnswerStream

Json = dict[str, Any]

NO_REPLY = Message(role="assistant", content="(no reply)")

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_sent_tools: dict[int, Json] = {}  # by the id of a spec, which can't be hashed


@dataclass(frozen=True)
class Request:
    """One model call, as a `Provider` gets it.

    Attributes:
        model: The model, with its settings.
        instructions: The system prompt.
        messages: The conversation.
        tools: The tools that the model may call.
        output: The JSON Schema of the final answer.
    """

    model: Model
    instructions: str | None
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output: dict[str, Any] | None = None


@dataclass
class ReplyBuilder:
    """A reply as it arrives. Each API fills one in, from a stream's events or from a whole body."""

    on_text: Callable[[str], None] | None = None
    envelope: Json = field(default_factory=dict)  # the latest of each field that `note` keeps
    error: Any = None
    finish: str | None = None  # None until the server says that it is done
    refused: bool = False
    _pieces: list[str] = field(default_factory=list)
    _held: str = ""

    def __post_init__(self) -> None:
        self._stream = AnswerStream(self.on_text or (lambda _: None))

    @property
    def begun(self) -> bool:
        return bool(self._pieces)

    def take_event(self, event: Json) -> None:
        raise NotImplementedError

    def take_whole(self, body: Json) -> None:
        raise NotImplementedError

    def message(self, model: str) -> Message:
        raise NotImplementedError

    def note(self, part: Json) -> None:
        for name in ("model", "usage", "service_tier", "system_fingerprint"):
            if part.get(name):
                self.envelope[name] = part[name]
        self.error = self.error or part.get("error")

    def write(self, piece: str) -> None:
        piece, self._held = self._held + piece, ""
        if piece and "\ud800" <= piece[-1] <= "\udbff":  # the rest of this character is in the next piece
            piece, self._held = piece[:-1], piece[-1]
        if piece:
            self._pieces.append(piece := clean(piece))
            self._stream.write(piece)

    def text(self) -> str:
        """All that was written, reasoning included. Call it when the reply has ended."""
        if self._held:
            self._held = ""
            self.write("\ufffd")
        self._stream.end()
        return "".join(self._pieces)


def sendable(messages: Iterable[Message]) -> list[Message]:
    """The conversation with no empty message, for which some servers refuse all of it.

    A note takes its place, since others insist that the roles take turns. A tool's result may be empty.
    """
    return [message if message.content.strip() or message.role == "tool" else _filled(message) for message in messages]


def _filled(message: Message) -> Message:
    if not (message.tool_calls or message.images or message.files):
        return NO_REPLY if message.role == "assistant" else message.model_copy(update={"content": "(empty message)"})
    if not message.content:
        return message
    bare, native = (
        message.model_copy(update={"content": "", "native": None}),
        message.native,
    )  # blank text is refused too
    if native and (data := native_data(message, native.api, native.model)):
        return with_native(bare, native.api, native.model, data)
    return bare


def data_url(file: Attachment) -> str:
    return f"data:{file.media_type};base64,{file.data}"


def sent_file(file: Attachment) -> Json:
    """OpenAI wants a name, and reads the type from its extension."""
    name, extension = file.name or "file", mimetypes.guess_extension(file.media_type) or ""
    return {"filename": name if name.lower().endswith(extension) else name + extension, "file_data": data_url(file)}


def received_calls(found: Iterable[tuple[Any, Any, Any]]) -> list[Call]:
    """Calls from each one's id, name and arguments. An id that is empty or repeated is replaced."""
    calls: dict[str, Call] = {}
    for given, name, arguments in found:
        call_id = clean(str(given or ""))
        if not call_id.strip() or call_id in calls:
            call_id = f"call_{secrets.token_hex(12)}"
        text = "" if arguments is None else arguments if isinstance(arguments, str) else dumps(plain(arguments))
        calls[call_id] = Call(id=call_id, name=clean(str(name or "")), arguments=clean(text))
    return list(calls.values())


def sent_call(call: Call) -> Json:
    """A past call's name and arguments. Servers refuse a whole conversation for one that is malformed."""
    arguments = call.arguments
    try:
        whole = isinstance(from_json(arguments), dict)
    except (ValueError, TypeError):
        whole = False
    if not whole:
        arguments = dumps({"unparsed": clean(arguments)} if arguments.strip() else {})
    return {"name": _NOT_IN_A_NAME.sub("_", call.name)[:64] or "_", "arguments": arguments}


class CallIds:
    """The ids of one request's calls, in order, in a form that its server takes. Another provider made some.

    Args:
        form: a pattern for the ids that the server takes. Nine letters and digits must fit it.
        distinct: the server pairs calls and results across the conversation, so a reused id gets a suffix.
    """

    def __init__(self, form: str, distinct: bool) -> None:
        self._form, self._distinct = re.compile(form), distinct
        self._uses: Counter[str] = Counter()

    def of_call(self, call_id: str) -> str:
        self._uses[call_id] += self._distinct
        return self.of_result(call_id)

    def of_result(self, call_id: str) -> str:
        if (uses := self._uses[call_id]) > 1:
            call_id = f"{call_id}_{uses}"
        return call_id if self._form.fullmatch(call_id) else fingerprint(call_id)[:9]


def sent_instructions(request: Request, profile: Profile) -> str:
    """Most servers don't show the output's schema to the model, or ignore it altogether."""
    parts = [clean(request.instructions or "")]
    if request.output and not (profile.output == "native" and output_mode(request, profile)):
        parts.append(f"Give your final answer as JSON alone, fitting this schema: {dumps(request.output)}")
    return "\n\n".join(filter(None, parts))


def output_mode(request: Request, profile: Profile) -> Json | None:
    """The format to hold the reply to. On most servers any format rules out calls."""
    if not request.output or profile.output == "words" or (request.tools and profile.output != "native"):
        return None
    if request.model.settings.get("response_format", True) is None:
        return None
    schema = unreferenced(request.output)
    if schema.get("type") != "object" and profile.output != "schema":
        return None
    return {"type": "json_object"} if profile.output == "json" else {"type": "json_schema", **output_format(schema)}


def sent_tool(spec: ToolSpec) -> Json:
    """It is worked out once for each tool, so don't change it."""
    if id(spec) not in _sent_tools:
        _sent_tools[id(spec)] = {
            "name": spec.name,
            "description": spec.description,
            "parameters": tool_schema(spec.parameters),
            "strict": is_strict(spec.parameters),
        }
        weakref.finalize(spec, _sent_tools.pop, id(spec), None)
    return _sent_tools[id(spec)]


def with_native(message: Message, api: Api, model: str, data: Json) -> Message:
    native = Native(api=api, model=model, data=plain(data) | {"seal": _checksum(message)})
    return message.model_copy(update={"native": native})


def native_data(message: Message, api: Api, model: str) -> Json | None:
    """What came with a message, if it may go back: to the same API and model, with the message unedited."""
    native = message.native
    if native is None or native.api != api or native.model != model or not isinstance(native.data, dict):
        return None
    return native.data if native.data.get("seal") == _checksum(message) else None


def _checksum(message: Message) -> int:
    parts = (message.content, *(call.id for call in message.tool_calls))
    return zlib.crc32("\0".join(parts).encode(errors="replace"))
