"""Decides whether a payload's model calls were recorded without their prompts or replies."""

import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from spanjudge.conventions import ChatMessage, NormalizedSpan
from spanjudge.conventions.content_settings import ContentSetting, content_setting
from spanjudge.conventions.openinference import REDACTED
from spanjudge.extraction.span import SpanPayload
from spanjudge.extraction.trace import TracePayload

_SHOWN_SCOPE_LENGTH = 80
# Libraries write these in place of content.
_PLACEHOLDER = re.compile(
    r'[\s"{}\[\]<>_]*+(redacted|elided|scrubbed[^\]]*+|null)?[\s"}\]>_]*', re.I
)


class MissingContent(NamedTuple):
    part: Literal["prompt or reply", "prompt", "reply"]
    scope: str
    setting: ContentSetting

    def __str__(self) -> str:
        scope = repr(self.scope) if self.scope else "a scope with no name"
        return (
            f"Model calls from {self.setting.library} ({scope}) have no {self.part}. "
            f"{self.setting.advice}"
        )


def check_content(
    payload: TracePayload | SpanPayload,
) -> MissingContent | Literal["present"] | None:
    """Returns None if the payload has no model call that should have had text.

    A call may well lack one side, as when it was shown only an image. So one side alone counts as
    missing only where the library says that it hid it.
    """
    if isinstance(payload, TracePayload):
        spans = [span for call in payload.main_calls for span in call.spans]
    else:
        spans = [payload.normalized] if payload.span_kind == "LLM" else []
    if not (calls := list(filter(_should_have_text, spans))):
        return None
    if _is_content(payload.input) and _is_content(payload.output):
        return "present"  # Some libraries and applications record the turn around its calls.
    has_prompt = any(_is_content(x.input) or _has_content(x.input_messages) for x in calls)
    has_reply = any(_is_content(x.output) or _has_content(x.output_messages) for x in calls)
    scope, attributes = calls[0].raw.origin.scope, calls[0].attributes
    source = scope.name[:_SHOWN_SCOPE_LENGTH], content_setting(calls[0])
    if not (has_prompt or has_reply):
        return MissingContent("prompt or reply", *source)
    if not has_prompt and attributes.get("input.value") == REDACTED:
        return MissingContent("prompt", *source)
    if not has_reply and attributes.get("output.value") == REDACTED:
        return MissingContent("reply", *source)
    return "present"


def _should_have_text(call: NormalizedSpan) -> bool:
    has_failed = call.failed or call.attributes.text("error.type")
    makes_media = call.attributes.text("gen_ai.output.type") in ("image", "speech")
    return call.raw.has_ended and not (has_failed or makes_media)


def _has_content(messages: Iterable[ChatMessage]) -> bool:
    """With content off, some libraries still record the roles, and the names of the tools."""
    return any(
        _is_content(each.content) or any(_is_content(call.arguments) for call in each.tool_calls)
        for each in messages
        if each.role != "system"
    )


def _is_content(value: Any) -> bool:
    return bool(value) and not (isinstance(value, str) and _PLACEHOLDER.fullmatch(value))
