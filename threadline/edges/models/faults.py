"""Why a model call failed, and what could cure it."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from threadline.edges.models.wire import received_calls
from threadline.edges.retry_after import retry_after, wait_in_words
from threadline.errors import ModelFailure
from threadline.journal.records import Call, Fault, Remedy
from threadline.journal.values import as_text, brief, clean, plain

# No small library keeps these wordings. They cover those that LiteLLM and the pi agent toolkit list.
_WINDOW = r"(context[_ ](length|window|size|limit)|max(imum)?[_ ](allowed )?(model|prompt|input|seq(uence)?)[_ ]len)"
_TOO_LONG = re.compile(
    rf"(exceed|(longer|greater|larger|more) than|too (long|large) for|over(flow)?s? the|reach|\bfit).{{0,60}}{_WINDOW}"
    rf"|{_WINDOW}.{{0,30}}(exceed|overflow|too (long|small)|is full)"
    rf"|{_WINDOW}\w* (is|of) (only )?\d|maximum context (length|limit)"
    r"|context.?(window.?exceeded|overflow)|request_too_large|too large for model"
    r"|(prompt|input|conversation) (is |was )?too (long|large)"
    r"|(prompt|input|message)s? (tokens?( count)?|length).{0,40}exceed|prompt exceeds max|range of input length"
    r"|too many (input |prompt )?tokens|(exceeded model|input) token limit|token limit exceeded|tokens_limit_reached"
    r"|exceeds? (the )?max(imum)? (number of |message )?tokens|current length is \d+ while limit"
    r"|max_tokens must be at least 1, got -"
    r"|reduce the length of the (messages|prompt|input)|`inputs` (tokens|must have)"
    r"|(messages|input)(\[\d+\]\.(content|output)[\w.\[\]]*)?'?: (string|array) too long",
    re.IGNORECASE,
)
_CAP_TOO_HIGH = re.compile(  # whatever the length of the conversation
    r"^(?!.*\b(inputs?|prompt|messages|requested|context_length_exceeded)\b)"
    r".*max_(completion_|output_|new_)?tokens(?! must be at least)",
    re.IGNORECASE | re.DOTALL,
)
_CONVERSATION = re.compile(r"(messages|input)(\[\d+\]\.(content|output).*)?")
_RATE_LIMIT = re.compile(
    r"rate.?limit|too.many.requests|throttl|resource.exhausted|tokens (per|a) (min|hour|day)|please wait", re.IGNORECASE
)
_OVER_RATE = re.compile(r"request too large for", re.IGNORECASE)  # more than a whole minute's allowance
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits?|balance|funds)|billing_(hard_limit|not_active)"
    r"|credit balance|budget_exceeded",
    re.IGNORECASE,
)
_NATIVE_REFUSED = re.compile(
    r"reasoning|encrypted|signature|thinking|\bitem (with id )?'|extra inputs|additional propert"
    r"|(unknown|unrecogni[sz]ed|unexpected) (field|key|name|propert)",
    re.IGNORECASE,
)
_NATIVE_WANTED = re.compile(r"missing.{0,8}(thought_signature|reasoning_content)|must be passed back", re.IGNORECASE)
# Servers have many words for a normal end, so it is the failures that are listed, by their stems.
_ENDED_BY_WINDOW = re.compile(r"context(?!_(cancel|deadline))|model_length|error_limit")
_ENDED_BY_CAP = re.compile(r"length|max_?\w*tokens|token_limit|truncat|^continuation$")
_ENDED_BY_FILTER = re.compile(
    r"(?<!call_)filter"  # Gemini's "function_call_filter" is for a malformed call
    r"|safety|recitation|block(ed|list)|blacklist|prohibited|sensitive|guardrail|moderat|toxic|policy|armor"
    r"|^(spii|language|escalation)$"
)
_ENDED_BY_FAULT = re.compile(
    r"error|fail|abort|cancel|interrupt|time_?(d_)?out|time_limit|rate_limit|overload|insufficient|incomplete"
    r"|malformed|call_filter|invalid|unexpected|missing|too_many|repetition|deadline"
    r"|^(other|image_other|no_image|pause_turn)$"
)
_KEY = re.compile(r"\b(?:sk-|gsk_|xai-|AIza)[\w*.-]{6,}|[\w-]*\*{4,}[\w-]*|(?<=://)[^/\s@]+(?=@)")
_TAGGED_CALL = re.compile(r"<function=([\w.-]+)[>= ]*(.*?)>?(?:</function>|$)", re.DOTALL)
_MAX_WAIT = 86_400.0


def failure(kind: str, message: str, remedy: Remedy = "retry") -> ModelFailure:
    return ModelFailure(Fault(type=kind, message=message, remedy=remedy))


def check_finish(reason: str | None, window_full: bool = False) -> None:
    """Raise ModelFailure if the reason for a reply's end, in any provider's words, means that it isn't whole.

    Args:
        reason: as the provider gave it. None if it never said that the reply had ended.
        window_full: the counts show a full window, which many servers report as they do the cap on output.
    """
    if reason is None:
        raise failure("cut_off", "The model's reply ended before it was finished.")
    word = re.sub(r"[\s:-]+", "_", str(reason).lower()).removeprefix("finishreason.")  # as an enum prints
    if _ENDED_BY_WINDOW.search(word) or (window_full and _ENDED_BY_CAP.search(word)):
        raise failure("length", "The model's window filled up before its reply was finished.", "trim")
    if _ENDED_BY_FILTER.search(word):
        raise failure("content_filter", f'The provider\'s content filter stopped the reply ("{word}").', "none")
    if _ENDED_BY_CAP.search(word):
        raise failure(
            "length",
            "The model reached its limit on output tokens before its reply was finished. "
            "Raise `max_output_tokens` in the model's settings, or ask for less.",
            "none",
        )
    if _ENDED_BY_FAULT.search(word):
        raise failure("cut_off", f'The model\'s server broke off the reply ("{word}").')


def scrubbed(fault: Fault, keys: Iterable[str]) -> Fault:
    """The fault, fit to record: providers echo keys, whole or masked, and proxies send whole pages."""

    def scrub(text: str, width: int) -> str:
        for key in secret:
            text = text.replace(key, "[key]")
        return brief(_KEY.sub("[key]", clean(text[: width * 4])), width)

    secret = sorted((key for key in keys if len(key) >= 8), key=len, reverse=True)
    return fault.model_copy(update={"type": scrub(fault.type, 80), "message": scrub(fault.message, 1000)})


def error_in(body: Any) -> dict[str, Any]:
    """The error object of a body, however the server wrapped it."""
    if isinstance(body, list) and body:
        return error_in(body[0])
    if isinstance(body, dict):
        return error_in(body["error"]) if isinstance(body.get("error"), dict) else body
    return {"message": body}


def _said(error: dict[str, Any]) -> str:
    said = _without_echo(error.get("message") or error.get("error") or error.get("detail") or "")
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None  # OpenRouter puts the real cause here
    return as_text(said) + (f": {as_text(raw)}" if raw else "")


def _without_echo(said: Any) -> Any:
    """A validation error repeats the request, whose words must not be taken for the server's."""
    if isinstance(said, dict):
        return {key: _without_echo(value) for key, value in said.items() if key != "input"}
    return [_without_echo(item) for item in said] if isinstance(said, list) else said


def complaint(body: Any) -> str:
    """What an error says, with the parameter that it blames."""
    error = plain(error_in(body))
    return f"{error.get('param') or ''} {_said(error)[:4000]}"


def refused(body: Any, status: int, headers: Mapping[str, str], native_names: Collection[str]) -> ModelFailure:
    """The failure for an error that a server sent, under an error status or inside a 200."""
    error = plain(error_in(body))
    said = _said(error)
    codes = [code for name in ("code", "type", "status") if isinstance(code := error.get(name), str) and code]
    inside = status < 300
    if inside and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        status = int(error["code"])
    cause = " ".join([*codes, said[:4000]])
    limited = status == 429 or bool(
        _RATE_LIMIT.search(" ".join(codes)) or (status != 400 and _RATE_LIMIT.search(cause))
    )
    remedy: Remedy
    if status in (401, 402) or _NO_CREDIT.search(cause):
        remedy = "none"
    elif status == 413 or (_OVER_RATE.search(cause) if limited else _blames_length(cause, error.get("param"))):
        remedy = "trim"
    elif (
        (inside or status in (400, 404, 422))
        and not limited
        and _blames_native(cause, error.get("param"), native_names)
    ):
        remedy = "bare"
    elif (advice := headers.get("x-should-retry")) in ("true", "false"):
        remedy = "retry" if advice == "true" else "none"
    else:
        remedy = "retry" if inside or limited or status in (408, 409) or status >= 500 else "none"
    wait = _wait(error, said, headers) if remedy == "retry" else None
    lead = "The model's server sent an error" if inside else f"The model's server answered {status}"
    return ModelFailure(
        Fault(
            type=codes[0] if codes else "error_in_reply" if status < 300 else str(status),
            message=lead + (f" ({codes[0]})" if codes else "") + (f": {said}" if said else "."),
            remedy=remedy,
            retry_after=wait and min(wait, _MAX_WAIT),
        )
    )


def _wait(error: dict[str, Any], said: str, headers: Mapping[str, str]) -> float | None:
    """A stream's headers went out before its error, and some servers never use them."""
    inner = error.get("headers")
    inner = {name.lower(): str(value) for name, value in inner.items()} if isinstance(inner, dict) else {}
    waits = retry_after(headers), retry_after(inner), wait_in_words(f"{said[:4000]} {error.get('details')}")
    return next((wait for wait in waits if wait is not None), None)


def _blames_length(cause: str, parameter: object) -> bool:
    """A trim loses messages for good, so an error that it can't cure must not cause one."""
    if "_above_max_length" in cause and parameter:
        return bool(_CONVERSATION.fullmatch(str(parameter)))
    return bool(_TOO_LONG.search(cause)) and not (_CAP_TOO_HIGH.search(cause) or _RATE_LIMIT.search(cause))


def _blames_native(cause: str, parameter: object, native_names: Collection[str]) -> bool:
    """Going bare loses the model's reasoning for good, so an error about something else must not cause it."""
    if not native_names or _NATIVE_WANTED.search(cause):
        return False
    if isinstance(parameter, str) and parameter and not parameter.startswith(("input", "messages")):
        return parameter in native_names and parameter != "reasoning"  # `reasoning` is also a setting
    return bool(_NATIVE_REFUSED.search(cause)) or any(name in f"{cause} {parameter}" for name in native_names)


def failed_calls(body: Any) -> list[Call] | None:
    """Groq checks a call's arguments itself, and answers with an error that holds what the model wrote."""
    error = error_in(body)
    if error.get("code") != "tool_use_failed":
        return None
    written = str(error.get("failed_generation"))
    try:
        parsed = json.loads(written)
        found = [
            (None, call["name"], call.get("arguments", call.get("parameters")))
            for call in (parsed if isinstance(parsed, list) else [parsed])
        ]
    except (ValueError, TypeError, KeyError):
        found = [(None, name, arguments) for name, arguments in _TAGGED_CALL.findall(written)]
    if not found:
        raise failure("tool_use_failed", f"The model wrote a call that can't be read: {error.get('message')}")
    return received_calls(found)
