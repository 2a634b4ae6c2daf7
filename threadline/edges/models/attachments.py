"""Sending a conversation to a model that doesn't take all of its files. It is told which are left out."""

import dataclasses
import logging
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

from threadline.edges.models.wire import Request
from threadline.errors import ModelFailure
from threadline.journal.records import Attachment, Fault, Reply
from threadline.logic.programs import files

log = logging.getLogger("threadline.models")

Send = Callable[[Request, Callable[[str], None] | None], Awaitable[Reply]]

_SUSPECTS = 3  # how many of the newest files are each tried as the only cause
_REMEMBERED = 10_000
_ABOUT_FILES = re.compile(
    r"image|(?<![a-z])files?(?![a-z])|filename|pdf|document|audio|video|media.?type|mime|vision|multi.?modal"
    r"|(content|output)\b.{0,60}\b(a|valid|expected) string|content.{0,20}type",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(r"(un|not |n't )support", re.IGNORECASE)  # llama.cpp and Ollama say so under a 500
_TOO_MANY = re.compile(r"too (many|much)|(more than|at most|up to|maximum of) \d+ (image|document|file)", re.IGNORECASE)


def fitted(request: Request, takes: str) -> Request:
    """With only the files whose media type matches `takes`."""
    return _without(request, lambda file: not re.fullmatch(takes, file.media_type), "this model can't read its type")


def _without(request: Request, is_out: Callable[[Attachment], bool], why: str) -> Request:
    messages = [files.left_out(m, list(filter(is_out, m.files)), why) if m.files else m for m in request.messages]
    return dataclasses.replace(request, messages=messages)


class RefusedFiles:
    """The files that each model has refused on this worker.

    Every later request has the file again, so a refusal that only failed the call would end the conversation.
    """

    def __init__(self) -> None:
        self._known: deque[int] = deque(maxlen=_REMEMBERED)

    async def send(self, provider: str, send: Send, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        """A request that is refused for its files goes again at once, with as few left out as cure that."""
        if not any(message.files for message in request.messages):
            return await send(request, on_text)
        written: list[str] = []
        name, known, why = request.model.name, set(self._known), "the model's server refused it"

        def key(file: Attachment) -> int:
            return hash((provider, name, file.media_type, file.data))

        def write(text: str) -> None:
            written.append(text)
            if on_text:
                on_text(text)

        request = dataclasses.replace(request, messages=list(map(files.with_texts, request.messages)))
        request = _without(request, lambda file: key(file) in known, why)
        try:
            return await send(request, write)
        except ModelFailure as failed:
            first = failed
        sent = list(dict.fromkeys(file for message in request.messages for file in message.files))
        for suspects in _suspects(sent, first.fault) if not written and _blames_files(first.fault) else ():
            try:
                reply = await send(_without(request, suspects.__contains__, why), write)
            except ModelFailure as failed:
                if not written and _blames_files(failed.fault):
                    continue
                raise
            self._known.extend(map(key, suspects))
            names = ", ".join(map(files.describe, suspects))
            log.warning('Model "%s" refused %s, and was asked without. %s', name, names, first.fault.message)
            return reply
        raise first


def _blames_files(fault: Fault) -> bool:
    is_refusal = fault.remedy == "none" or (fault.remedy == "retry" and _UNSUPPORTED.search(fault.message))
    began = fault.usage and fault.usage.tokens
    said = f"{fault.type} {fault.message}"
    return bool(is_refusal and not began and fault.type != "content_filter" and _ABOUT_FILES.search(said))


def _suspects(sent: list[Attachment], fault: Fault) -> Iterator[list[Attachment]]:
    """What to try without, least first. No error says reliably which file it is about."""
    if _TOO_MANY.search(fault.message):
        groups = [sent[: len(sent) - (len(sent) >> halvings)] for halvings in range(1, len(sent).bit_length())]
    else:
        kinds = dict.fromkeys(file.media_type for file in reversed(sent))
        groups = [[file] for file in sent[::-1][:_SUSPECTS]]
        groups += [[file for file in sent if file.media_type == kind] for kind in kinds]
        groups += [[file for file in sent if files.is_image(file) is images] for images in (False, True)]
    groups.append(sent)
    return (group for index, group in enumerate(groups) if group and group not in groups[:index])
