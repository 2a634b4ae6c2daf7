"""Pydantic AI's errors as ours."""

import re

from pydantic_ai import exceptions as ai

from threadline.edges.models.faults import failure, refused
from threadline.errors import DefinitionError, ModelFailure, explain
from threadline.journal.records import Remedy

_ABOUT_SIGNATURES = re.compile(r"signature|thinking.? (or \S+ )?blocks?|cannot contain .?thinking", re.IGNORECASE)
_SDK_COMPLAINT = re.compile("ParamValidation|Configuration|Credentials")  # in the class of an error, before any request
_REMEDIES: dict[type[Exception], Remedy] = {
    ai.ModelContextWindowExceededError: "trim",
    ai.ModelQuotaExceededError: "none",
    ai.ModelServerError: "retry",  # Bedrock reports some as 424
}


def explained(error: Exception, sent_native: bool) -> ModelFailure:
    if isinstance(error, ModelFailure):
        return error
    if isinstance(error, DefinitionError):
        return failure("bad_setting", str(error), "none")
    if isinstance(error, ai.ContentFilterError):
        return failure("content_filter", f"The provider's content filter stopped the reply: {error.message}", "none")
    if isinstance(error, ai.ModelConnectionError):
        kind = "timeout" if isinstance(error, ai.ModelTimeoutError) else "connection_error"
        return failure(kind, f"The model's server gave no answer: {explain(error.__cause__ or error)}")
    if isinstance(error, ai.ModelHTTPError) or (isinstance(error, ai.ModelAPIError) and error.in_stream):
        return _refusal(error, sent_native)
    if isinstance(error, ai.UserError | ai.ModelRequestRejectedError) or _SDK_COMPLAINT.search(type(error).__name__):
        return failure(type(error).__name__, f"The model request could not be made: {explain(error)}", "none")
    return failure(type(error).__name__, f"The model call failed: {explain(error)}")  # at its reply, or at an image


def _refusal(error: ai.ModelAPIError, sent_native: bool) -> ModelFailure:
    body = error.body or error.message
    if isinstance(body, dict) and isinstance(aws := body.get("Error"), dict):
        body = {"code": aws.get("Code"), "message": aws.get("Message")}
    status, headers = (error.status_code, error.headers or {}) if isinstance(error, ai.ModelHTTPError) else (200, {})
    # An error about the `thinking` setting must not cost the conversation its reasoning.
    native_names = ["signature"] if sent_native and _ABOUT_SIGNATURES.search(str(body)) else []
    fault = refused(body, status, headers, native_names).fault
    remedy = next((remedy for kind, remedy in _REMEDIES.items() if isinstance(error, kind)), fault.remedy)
    if remedy == "retry" and headers.get("x-should-retry") == "false":
        remedy = "none"
    wait = fault.retry_after if error.retry_after is None else error.retry_after
    return ModelFailure(fault.model_copy(update={"remedy": remedy, "retry_after": wait if remedy == "retry" else None}))
