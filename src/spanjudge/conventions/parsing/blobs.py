"""Replaces images and files that were sent as base64 with short markers.

A span's `attributes` keep the original.

>>> without_blobs("Look: data:image/png;base64," + "A" * 4000)
'Look: [image/png, 3.0 kB]'
"""

import re

LARGE_BLOB_CHARACTERS = 1024

# Bare base64 counts only if it starts like a known file type. Other long runs of letters,
# such as a DNA sequence or a model stuck in a loop, are content that a judge must see.
_MEDIA_TYPE_BY_SIGNATURE = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image or audio",
    "JVBERi0": "application/pdf",
    "SUQz": "audio/mpeg",
    "T2dnUw": "audio/ogg",
}
_BLOB = re.compile(
    r"(?:data:(?P<type>[\w.+\\/-]{0,100})(?:;[\w.=-]{1,100}){0,4};base64,"
    rf"|(?P<signature>{'|'.join(_MEDIA_TYPE_BY_SIGNATURE)}))"
    # JSON may escape slashes, and MIME breaks its lines after 76 characters.
    r"(?P<digits>(?:[A-Za-z0-9+/_-]++|\\/|(?:\r?\n|\\n)(?=[A-Za-z0-9+/]{60}|[A-Za-z0-9+/]*+=))*+)=*+"
)


def without_blobs(text: str) -> str:
    return text if len(text) < LARGE_BLOB_CHARACTERS else _BLOB.sub(_marker_if_large, text)


def media_marker(kind: str, source: str | None) -> str:
    """Returns the marker for a message's media part, given its URL or base64 if it has one."""
    if not source:
        return f"[{kind}]"
    if source.startswith("data:"):
        header, _, digits = source.partition(",")
        return _marker(header[5:105].partition(";")[0] or kind, len(digits))
    if "://" in source[:20]:
        return f"[{kind}: {source[:LARGE_BLOB_CHARACTERS]}]"
    return _marker(kind, len(source))


def _marker_if_large(blob: re.Match[str]) -> str:
    digits = blob.end("digits") - blob.start("digits")
    if digits < LARGE_BLOB_CHARACTERS:
        return blob[0]
    if signature := blob["signature"]:
        return _marker(_MEDIA_TYPE_BY_SIGNATURE[signature], len(signature) + digits)
    return _marker(blob["type"].replace("\\", "") or "data", digits)


def _marker(media_type: str, base64_digits: int) -> str:
    return size_marker(media_type, base64_digits * 3 / 4)


def size_marker(media_type: str, size: float) -> str:
    amount = f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
    return f"[{media_type}, {amount}]"
