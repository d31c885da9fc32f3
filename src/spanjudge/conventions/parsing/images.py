"""Finds the PNG, JPEG, GIF and WebP images that a text holds as base64.

Every convention embeds an image as base64 somewhere in an attribute or an event, so none needs
code of its own. An image's type comes from its bytes, and never from what the text declares.
"""

import base64
import binascii
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import imagesize

from spanjudge.conventions.parsing.blobs import size_marker

# Shorter base64 that is no whole image is more likely an example in some prose or code.
_MIN_CUT_DIGITS = 200

_DIGIT = r"[A-Za-z0-9+/_-]"
_SIGNATURES = ("iVBORw0KGgo", "/9j", "_9j_", "R0lGOD", "UklGR")
_BASE64 = re.compile(
    rf"(?={'|'.join(_SIGNATURES)})"
    rf"(?:{_DIGIT}{{60,76}}+(?:\r?\n|(?:\\{{1,4}}r)?\\{{1,4}}n))*+"  # MIME's lines.
    rf"(?:{_DIGIT}++|\\{{1,7}}/|\\{{1,4}}u002[BbFf])*+"  # JSON may escape "/" and "+".
)
_ENDS_IN_DIGIT = re.compile(rf"(?<!\\)(?<!\\u002){_DIGIT}\\*\Z")
_ESCAPE = re.compile(r"\\+(?:u002[BbFf]|[/rn])")
_UNESCAPED = {"b": "+", "f": "/", "/": "/"}
_TO_STANDARD = str.maketrans("-_", "+/", "\r\n")
_MAGIC = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff[\xc0-\xfe]"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


@dataclass(frozen=True, slots=True)
class EmbeddedImage:
    """As text it is a short marker, so that no trace or log holds a copy."""

    media_type: str
    data: bytes = field(repr=False)
    width: int
    height: int
    is_whole: bool

    def __str__(self) -> str:
        return size_marker(self.media_type, len(self.data))

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


def image_of(data: bytes) -> EmbeddedImage | None:
    """Returns None for any other type of file. Only the header and the end are read."""
    media_type = next((name for name, magic in _MAGIC.items() if magic.match(data)), None)
    if media_type is None:
        return None
    width, height = imagesize.get(io.BytesIO(data))
    is_whole = width > 0 and height > 0 and _has_its_end(media_type, data)
    return EmbeddedImage(media_type, data, width, height, is_whole)


def images_in(text: str, seen: dict[str, EmbeddedImage | None]) -> Iterator[EmbeddedImage]:
    """`seen` holds what has been decoded, since each prompt repeats the images of the last."""
    if not any(each in text for each in _SIGNATURES):
        return
    for found in _BASE64.finditer(text):
        if _ENDS_IN_DIGIT.search(text, max(found.start() - 8, 0), found.start()):
            continue  # It is in the middle of other base64.
        if (digits := found[0]) not in seen:
            seen[digits] = image_of(_decoded(digits))
        if (image := seen[digits]) and (image.is_whole or len(digits) >= _MIN_CUT_DIGITS):
            yield image


def _decoded(digits: str) -> bytes:
    digits = _ESCAPE.sub(lambda escape: _UNESCAPED.get(escape[0][-1].lower(), ""), digits)
    digits = digits.translate(_TO_STANDARD)
    # A cut may leave one digit of a byte.
    return binascii.a2b_base64((digits[:-1] if len(digits) % 4 == 1 else digits) + "==")


def _has_its_end(media_type: str, data: bytes) -> bool:
    """Cameras put data of their own after the end, and a whole thumbnail before the picture."""
    if media_type == "image/png":
        return b"IEND\xaeB`\x82" in data
    if media_type == "image/jpeg":
        return data.rfind(b"\xff\xd9") > data.rfind(b"\xff\xda") > 0
    if media_type == "image/gif":
        return data.endswith(b"\x00;")
    return len(data) >= 8 + int.from_bytes(data[4:8], "little")
