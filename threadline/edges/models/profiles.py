"""What differs between the servers that speak OpenAI's APIs, and how to tell which one is there."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from threadline.journal.records import Api

_IMAGES = r"image/(png|jpeg|gif|webp)"
_PDF = r"application/pdf"
_OFFICE = r"application/(msword|vnd\.ms-excel|vnd\.openxmlformats-officedocument\.\w+\.(document|sheet))"
# The media types that each provider's own API takes, by the price list's name for it.
_NATIVE_FILES = {
    "anthropic": f"{_IMAGES}|{_PDF}",
    "aws": f"{_IMAGES}|{_PDF}|{_OFFICE}|video/(mp4|webm|quicktime|mpeg)",
    "google": f"image/(png|jpeg|webp|heic|heif)|{_PDF}|(audio|video)/.+",
}


@dataclass(frozen=True)
class Profile:
    """How to speak to one model at one server. The defaults suit a server of which nothing is known."""

    api: Api = "chat"
    output_caps: tuple[str, ...] = ("max_tokens",)  # the names that Chat Completions reads, the usual one first
    # How a typed answer is asked for. "native": by schema alone, with tools too. The others give the schema in
    # words, and where there are no tools also as a format ("schema") or ask for any JSON object ("json").
    output: Literal["native", "schema", "json", "words"] = "schema"
    call_id: str = r"(?s).*"  # the ids that it takes
    distinct_ids: bool = False  # across the whole conversation
    signed_calls: bool = False  # earlier calls need a `thought_signature`
    reasoned_calls: bool = False  # a conversation with calls needs `reasoning_content` on each reply
    reply_after_results: bool = False  # a user's message can't follow a tool's result
    stores: bool = False  # it keeps a conversation unless told not to
    encrypts_reasoning: bool = True  # on Responses
    usage_option: bool = True  # it takes `stream_options`
    finish_reasons: bool = True  # its streams say why they ended
    reports_cost: bool = False
    drops_messages: bool = False  # it makes a request fit its window, and doesn't say so
    files: str = f"{_IMAGES}|{_PDF}"  # the media types that it is sent. Text files go to every model, as text.


@dataclass(frozen=True)
class Row:
    """Traits, and the signs that call for them. Each sign is a pattern, and any one is enough."""

    traits: dict[str, Any]
    host: str = ""  # sought in the price list's name for the host (if any), a space and the URL
    model: str = ""  # the model's name
    at: str = r"^(openrouter)? "  # the hosts where that name counts: by default gateways and unknown ones
    refusal: str = ""  # an error's text, which tells where neither name does
    fingerprint: str = ""  # a reply's `system_fingerprint`
    lasting: bool = True  # the refusal is about the server, and not just about one request


def _refuses(field: str) -> str:
    no = r"(un|not |n't )(support|available)|unknown|unrecogni[sz]ed|not permitted|forbidden|deprecated"
    return rf"({field}).{{0,80}}({no})|({no}).{{0,80}}({field})"


_NEW_CAP_FIRST = ("max_completion_tokens", "max_tokens")

# A later row overrides an earlier one, and one that a server's answer called for overrides them all.
TABLE = (
    Row({"api": "responses"}, host=r"^openai "),
    Row({"output": "native", "stores": True}, host=r"^(openai|azure) "),
    Row(
        {"output_caps": _NEW_CAP_FIRST, "call_id": r"(?s).{1,40}"},
        host=r"^(openai|azure) ",
        model=r"(^|/)(gpt-[5-9]|o\d)",
        refusal=r"(tool_call_id|tool_calls\[\d+\]\.id).{0,60}too long",
    ),
    Row(
        {"encrypts_reasoning": False},
        model=r"^(ft:)?(gpt-[34]|chatgpt-)",
        at="",
        refusal=r"encrypted content is not supp",
    ),
    Row({"output_caps": _NEW_CAP_FIRST}, host=r"^(groq|cerebras|x-ai) "),
    Row({"output_caps": _NEW_CAP_FIRST[::-1], "reports_cost": True}, host=r"^openrouter "),
    Row(
        {"call_id": r"[A-Za-z0-9_-]{1,64}", "distinct_ids": True},
        host=r"^anthropic ",
        model="claude",
        at="",
        refusal=r"tool_use.{0,4}ids? must be unique|tool_use(\.|_)id.{0,20}should match",
    ),
    Row(
        {"call_id": r"[A-Za-z0-9]{9}", "reply_after_results": True},
        host=r"^mistral ",
        model=r"(mi[sx]|magis|minis|codes|devs|pix|vox)tral",
        at="",
        refusal=r"tool call id.{0,200}(length of 9|length 9)|role 'user' after role 'tool'",
    ),
    Row(
        {"signed_calls": True}, host=r"^google ", model=r"gemini-(?![12]\.)", refusal=r"missing.{0,8}thought.signature"
    ),
    Row(
        {"reasoned_calls": True},
        host=r"^(deepseek|moonshotai) ",
        model=r"(^|/)(deepseek-(chat|reasoner|flash|v[4-9])|kimi-)",
        refusal=r"missing.{0,8}reasoning_content|reasoning_content.{0,60}(is missing|must be passed back)",
    ),
    Row({"output": "json"}, host=r"^(deepseek|zai|zhipuai) ", model=r"^llama-?3", at=r"^groq "),
    Row({"finish_reasons": False, "output_caps": _NEW_CAP_FIRST[:1]}, host=r"\.snowflakecomputing\.com[:/]"),
    Row(
        {"drops_messages": True},
        host=r":11434/",
        model=r"^[\w./-]+:(latest|\w*[\d.]+b\b)",
        at="^ ",
        fingerprint="fp_ollama",
    ),
    # Anthropic's copy of the API, and Ollama, may drop a document with no error.
    Row({"files": _IMAGES}, host=r"^(anthropic|groq) |:11434/"),
    Row({"files": ""}, host=r"^deepseek "),
    Row({"output_caps": _NEW_CAP_FIRST[:1]}, refusal=_refuses("max_tokens") + r"|use .max_completion_tokens"),
    Row({"output_caps": _NEW_CAP_FIRST[1:]}, refusal=_refuses("max_completion_tokens")),
    Row({"output": "words"}, refusal=r"invalid (json.)?schema(?! for function)", lasting=False),
    Row({"output": "words"}, refusal=_refuses("response.format|json.schema|json.mode|structured.output")),
    Row({"usage_option": False}, refusal=_refuses("stream_options")),
    Row({"signed_calls": False, "reasoned_calls": False}, refusal=_refuses("extra_content|reasoning_content")),
)


@lru_cache(maxsize=1024)
def profile_for(host: str | None, url: str = "", model: str = "") -> Profile:
    """By the names alone. `host` is the price list's name for the URL, if it has one."""
    place = f"{host or ''} {url}"
    rows = (row for row in TABLE if _has(place, row.host) or (_has(model, row.model) and re.search(row.at, place)))
    return adjusted(Profile(), rows)


def native_files(host: str | None) -> str:
    """As `Profile.files`. One of which nothing is known is offered every file."""
    return _NATIVE_FILES.get(host or "", ".+")


def adjusted(profile: Profile, rows: Iterable[Row]) -> Profile:
    for row in rows:
        profile = replace(profile, **row.traits)
    return profile


def called_for(*, refusal: str = "", fingerprint: str = "") -> Iterator[Row]:
    """The rows for what a server has said."""
    return (row for row in TABLE if _has(refusal, row.refusal) or _has(fingerprint, row.fingerprint))


def _has(text: str, sign: str) -> bool:
    return bool(text and sign and re.search(sign, text, re.IGNORECASE))
