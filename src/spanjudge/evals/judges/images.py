"""A judge's `images` parameter: its limits, its tokens, and the reasons to skip an input.

Its value is a list of data URLs. An image that cannot be sent has its reason there, in brackets.
"""

import math
from collections.abc import Collection
from typing import Any

from spanjudge.conventions.parsing.images import EmbeddedImage, image_of, images_in
from spanjudge.evals.errors import NotApplicableError
from spanjudge.extraction.images import MissingImage, TargetImages

IMAGES = "images"

MAX_IMAGES = 16
MAX_IMAGE_BYTES = 3_750_000  # As base64 that is 5 MB, the most that Claude takes.
MAX_TOTAL_BYTES = 15_000_000
MAX_SIDE = 8000

NOT_IN_EXAMPLE = "the example's images were not kept"
_TOO_MANY = f"it has more than {MAX_IMAGES} images"
_TOO_LARGE = "an image is over 3.75 MB or 8,000 pixels on a side, or all are over 15 MB"
_REASONS = {
    f"[{each}]": str(each) for each in (*MissingImage, NOT_IN_EXAMPLE, _TOO_MANY, _TOO_LARGE)
}


def images_argument(found: TargetImages) -> list[str]:
    if reason := min(found.missing, default=None) or _limit_passed(found.whole):
        return [f"[{reason}]"]
    return [each.data_url for each in found.whole]


def read_images(value: Any) -> list[EmbeddedImage]:
    """Takes data URLs, base64 or bytes. Raises NotApplicableError unless all can be sent."""
    listed = value if isinstance(value, list | tuple) else [value] if value else []
    images = list(dict.fromkeys(image for each in listed for image in _read_entry(each)))
    if reason := _limit_passed(images):
        raise NotApplicableError(reason)
    return images


def likely_image_tokens(image: EmbeddedImage) -> int:
    """Claude's rule, which is near most others: 750 pixels a token, after scaling down."""
    return min(max(round(image.width * image.height / 750), 85), 1600)


def worst_case_image_tokens(image: EmbeddedImage, *, may_be_4o_mini: bool) -> int:
    """gpt-4o-mini counts a base and up to 8 tiles of 512 pixels, far more than any other model.

    Others stay below one such tile, or count by area if they do not scale an image down.
    """
    tiles = math.ceil(image.width / 512) * math.ceil(image.height / 512) if may_be_4o_mini else 1
    return max(2833 + 5667 * min(tiles, 8), image.width * image.height // 750)


def _read_entry(entry: Any) -> list[EmbeddedImage]:
    text = entry if isinstance(entry, str) else ""
    if isinstance(entry, bytes):
        found = list(filter(None, [image_of(entry)]))
    else:
        found = list(images_in(text, {}))
    if found and all(each.is_whole for each in found):
        return found
    if found:
        reason = str(MissingImage.CUT)
    elif "://" in text[:40]:
        reason = str(MissingImage.ADDRESS)
    else:
        reason = _REASONS.get(text, str(MissingImage.UNREADABLE))
    raise NotApplicableError(reason)


def _limit_passed(images: Collection[EmbeddedImage]) -> str | None:
    if len(images) > MAX_IMAGES:
        return _TOO_MANY
    is_large = any(
        len(x.data) > MAX_IMAGE_BYTES or max(x.width, x.height) > MAX_SIDE for x in images
    )
    return _TOO_LARGE if is_large or sum(len(x.data) for x in images) > MAX_TOTAL_BYTES else None
