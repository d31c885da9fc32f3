"""What a preview shows."""

from spanjudge.features.preview.preview import Preview, PreviewExample

__all__ = ["Preview", "PreviewExample"]
