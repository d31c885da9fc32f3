"""Finds the images of a span, trace or session, and whether any of them is missing.

They are no field of a payload, so that a judge that maps a whole payload is not sent them as text.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from spanjudge.conventions.parsing.images import EmbeddedImage, images_in
from spanjudge.extraction.payload import Payload
from spanjudge.extraction.session import CondensedTrace, SessionPayload
from spanjudge.extraction.span import SpanPayload
from spanjudge.extraction.trace import TracePayload
from spanjudge.otlp.spans import plain_value

# A part of a message has a line to itself, unlike Markdown's `![image](...)`.
_PART_MARKER = re.compile(
    r"^\[(?:image(?:/[\w.+*-]+)?|computer_screenshot)"
    r"(?:(?P<address>: \w+://.*)|(?P<size>, [\d.]+ [kM]B))?\]$",
    re.MULTILINE,
)
_NO_SIZE = (None, ", 0.0 kB")  # The second is that of a placeholder, such as `__REDACTED__`.
_MAX_COMPARED = 100


class MissingImage(StrEnum):
    """Why an image cannot be shown. Each is the reason of a skipped run."""

    ADDRESS = "an image is only an address, which is never fetched"
    CUT = "an image is cut off or damaged"
    UNREADABLE = "an image was not recorded, or is not a PNG, JPEG, GIF or WebP"


@dataclass
class TargetImages:
    whole: dict[EmbeddedImage, None] = field(default_factory=dict)
    """Each image once, in the order in which they first appear."""
    missing: set[MissingImage] = field(default_factory=set)


def images_of(payload: Payload) -> TargetImages:
    found = TargetImages()
    seen: dict[str, EmbeddedImage | None] = {}
    if isinstance(payload, SpanPayload):
        _add_spans(found, [payload], seen)
    elif isinstance(payload, TracePayload):
        _add_spans(found, payload.spans, seen)
    elif isinstance(payload, SessionPayload):
        for trace in filter(_may_hold_images, payload.traces):
            _add_spans(found, trace.spans, seen)
    return found


def _may_hold_images(trace: TracePayload) -> bool:
    """Reading the spans of a large session again may be refused, so its text is asked first."""
    return not isinstance(trace, CondensedTrace) or mentions_images(trace)


def mentions_images(trace: TracePayload) -> bool:
    """Whether this turn's own messages have an image. It reads no span."""
    texts = [message.content or "" for message in trace.own_messages]
    return any(x in text for text in texts for x in ("[image", "data:image", "[computer_screen"))


def _add_spans(
    found: TargetImages, spans: Sequence[SpanPayload], seen: dict[str, EmbeddedImage | None]
) -> None:
    """A library may cut or hide an image in one attribute, and keep it whole in another."""
    embedded: dict[EmbeddedImage, None] = {}
    most_parts = 0
    for span in spans:
        texts = list(_texts_of(span))
        own = dict.fromkeys(image for text in texts for image in images_in(text, seen))
        embedded |= own
        if not any("image" in text or "screenshot" in text for text in texts):
            continue
        parts, has_address = _image_parts(span)
        most_parts = max(most_parts, parts)
        if has_address:
            found.missing.add(MissingImage.ADDRESS)
        # Two calls may have had different images, so only another kind of span can go without.
        if span.span_kind == "LLM" and parts > len(own):
            found.missing.add(MissingImage.UNREADABLE)
    whole = [image for image in embedded if image.is_whole]
    cut = [image for image in embedded if not image.is_whole]
    if not all(any(x.data.startswith(each.data) for x in whole[:_MAX_COMPARED]) for each in cut):
        found.missing.add(MissingImage.CUT)
    elif most_parts > len(whole):
        found.missing.add(MissingImage.UNREADABLE)
    found.whole |= dict.fromkeys(whole)


def _image_parts(span: SpanPayload) -> tuple[int, bool]:
    """The least number of images that its messages embed, and whether one is an address."""
    markers = [x for message in span.chat for x in _PART_MARKER.finditer(message.content or "")]
    embedded = [each for each in markers if not each["address"]]
    sizes = {each["size"] for each in embedded}.difference(_NO_SIZE)
    return len(sizes) + sum(x["size"] in _NO_SIZE for x in embedded), len(embedded) < len(markers)


def _texts_of(span: SpanPayload) -> Iterator[str]:
    """Every key and text in its attributes and events."""
    proto = span.raw.proto
    for attributes in (proto.attributes, *(event.attributes for event in proto.events)):
        for attribute in attributes:
            yield attribute.key
            yield from _texts_in(plain_value(attribute.value))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts_in(item)
