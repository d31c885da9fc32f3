"""Classifies a provider's error response as an outage, a setup error or a failure of one input.

A server's text may quote the prompt, so it goes in an error's `detail`, never in its message.
"""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from spanjudge.evals.errors import BLOCKED, EvaluationError, FlakyError, OutageError, SetupError
from spanjudge.evals.judges.truncation import TooLongError

MAX_RETRY_AFTER = 3600.0
MAX_DETAIL = 4000


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# Gemini words a passing rate limit as "exceeded your current quota", so that is not among these.
_NO_QUOTA = _any_of(
    *("insufficient_quota", "billing_hard_limit", "billing_not_active", "credit.balance"),
    *("api usage limits", "budget_exceeded", "budget has been exceeded", r"PerDayPerProject"),
    *("_spend_limit_", "_usage_limit_exceeded", "credits are depleted", "monthly spending cap"),
    "too many tokens per day",
)
_WRONG_KEY = _any_of("api_key_invalid", "invalid_api_key", r"api key (not valid|expired)")
_NO_ACCESS = _any_of(
    *("failed_precondition", "organization has been disabled", "organization must be verified"),
    *("operation not allowed", "from unsupported countries", "use case details"),
)
_NO_WORKSPACE = _any_of("anthropic-workspace-id")
_WRONG_MODEL = _any_of(
    *("model_not_found", "deploymentnotfound", "invalid model", "unknown model"),
    *("not a valid model", "not a chat model", r"model \S+ (does not exist|not found)"),
    *("does not work with the specified model", "the requested operation is unsupported"),
    *("model_decommissioned", "modeldeprecated", r"model \S+ has been (deprecated|retired)"),
    *(
        "model identifier is invalid",
        "doesn.t support the model",
        r"does not support the '/\S+' API",
    ),
)
_NEEDS_PROFILE = _any_of("with on-demand throughput")
# Unless an organization allows it, Vertex refuses Claude a response schema, but not a tool call.
_FEATURE_DENIED = _any_of("allowedPartnerModelFeatures")
_TOO_LONG = _any_of(
    *(r"context[ _](length|window|size|limit)", r"(prompt|input) is too long", "request too large"),
    *("maximum number of tokens", "maximum model length", "string_above_max_length"),
    "max_model_len",
)
# llama.cpp says this when concurrent calls have together filled their shared context.
_CONTEXT_BUSY = _any_of("context size has been exceeded")
_CUT_SHORT = _any_of("model output limit was reached")
_REFUSED = _any_of(
    *("content_filter", "content_policy", "responsibleaipolicy", "invalid_prompt"),
    *("prohibited_content", "was flagged", "content (filtering|management) policy"),
)
_OUTPUT_BLOCKED = _any_of("output blocked")
_NO_SUCH_FORMAT = _any_of("response_format", "json_schema", "tool_choice", "tools param")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"')


class ProviderResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    text: str


class BadRequestError(FlakyError):
    """The provider refused the request, but may accept it in another RequestFormat."""


def refusal_error(detail: str) -> EvaluationError:
    return EvaluationError(
        "the provider's content filter blocked this input, or the model refused to judge it",
        reason=BLOCKED,
        detail=detail[:MAX_DETAIL],
    )


def token_limit_error(limit: str, detail: str) -> EvaluationError:
    return EvaluationError(
        f"the reply was cut off at {limit}; raise max_output_tokens, or ask for less",
        reason="the reply hit the token limit",
        detail=detail,
    )


def classify_failure(
    response: ProviderResponse, *, provider: str, model: str | None, prompt: str, detail: str
) -> EvaluationError:
    """`detail` is the response's text without secrets. `model` is None if the request had none."""
    status, text = response.status, response.text[: 4 * MAX_DETAIL]
    who = f"provider {provider!r}"

    def mentions(phrases: re.Pattern[str]) -> bool:
        """Ignores phrases that are in the prompt: an echo of it must not pause an attachment."""
        return any(match[0].lower() not in prompt.lower() for match in phrases.finditer(text))

    def setup(problem: str, reason: str) -> SetupError:
        return SetupError(f"{who} {problem} (HTTP {status})", reason=reason, detail=detail)

    if status == 402 or (status < 500 and mentions(_NO_QUOTA)):
        return setup("has no quota or credit left; top it up", "the provider's quota is spent")
    if status in (400, 403, 422) and mentions(_REFUSED):
        blocked = refusal_error(detail)
        blocked.may_be_billed = mentions(_OUTPUT_BLOCKED)
        return blocked
    if status == 400 and mentions(_NO_WORKSPACE):
        problem = "needs a workspace for this key; set anthropic-workspace-id in its headers"
        return setup(problem, "the provider needs a workspace id")
    if status in (401, 403, 407) or (status == 400 and mentions(_WRONG_KEY)):
        return setup("refused the key; check it and its rights", "the provider refused the key")
    if status == 400 and mentions(_NEEDS_PROFILE):
        problem = f"serves {model!r} only through a profile; put global. or us. or eu. before it"
        return setup(problem, "the provider does not know the model")
    if status in (400, 404) and mentions(_NO_ACCESS) and not _FEATURE_DENIED.search(text):
        problem = "refused the account; check its billing, its region and its access to the model"
        return setup(problem, "the account is refused")
    if status in (404, 405, 410) or (status in (400, 422) and mentions(_WRONG_MODEL)):
        missing = f"model {model!r}" if model else "list of models"
        problem = f"has no {missing}, or its base_url is wrong"
        return setup(problem, "the provider does not know the model")
    if status < 400:
        problem = "is not a Chat Completions API; check base_url"
        return setup(problem, "the provider's address is wrong")
    if status == 400 and mentions(_CUT_SHORT):
        truncated = token_limit_error("the token limit, reasoning included", detail)
        truncated.may_be_billed = True
        return truncated
    may_be_too_long = status in (400, 422, 429) or (
        status == 500 and not _CONTEXT_BUSY.search(text)
    )
    if status == 413 or (may_be_too_long and _TOO_LONG.search(text)):
        return TooLongError(f"the input is too long for the model {model!r}", detail=detail)
    if "ServiceQuotaExceeded" in response.headers.get("x-amzn-errortype", ""):
        status = 429  # Bedrock sends this limit as a 400, and says to try again later.
    if status in (408, 409, 424, 425, 429) or (status >= 500 and not mentions(_NO_SUCH_FORMAT)):
        problem = "is limiting our rate" if status == 429 else "is unavailable"
        outage = OutageError(
            f"{who} {problem} (HTTP {response.status})", retry_after=_retry_after(response)
        )
        outage.detail = detail
        return outage
    return BadRequestError(
        f"{who} refused the request (HTTP {status})",
        reason="the provider refused the request",
        detail=detail,
    )


def _retry_after(response: ProviderResponse) -> float | None:
    in_body = _RETRY_DELAY.search(response.text)
    waits = (
        _number(response.headers.get("retry-after-ms")) / 1000,
        _number(response.headers.get("retry-after")),
        _seconds_until(response.headers.get("retry-after")),
        _number(in_body[1] if in_body else None),
    )
    wait = next((wait for wait in waits if math.isfinite(wait)), None)
    return None if wait is None else min(max(wait, 0.0), MAX_RETRY_AFTER)


def _number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return math.nan


def _seconds_until(date: str | None) -> float:
    try:
        return parsedate_to_datetime(date or "").timestamp() - time.time()
    except (ValueError, OverflowError):
        return math.nan
