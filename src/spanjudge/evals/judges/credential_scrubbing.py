"""Removes credentials from a server's responses and from log messages."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

_HIDDEN = "[hidden]"
_MIN_SECRET = 8
# How OpenAI and others quote a wrong key: its start, stars, and its end.
_HALF_MASKED = re.compile(r"[\w-]{0,40}\*{3,200}[\w-]{0,40}")


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        encodings = {encoding for secret in secrets for encoding in _encodings(secret)}
        self._secrets = sorted(encodings, key=len, reverse=True)

    def redact(self, text: str) -> str:
        """Hide secrets, except very short ones such as a header's `1`, which may be in a label."""
        for secret in self._secrets:
            if len(secret) >= _MIN_SECRET:
                text = text.replace(secret, _HIDDEN)
        return text

    def redact_error(self, text: str) -> str:
        """Hide every secret, including short ones and keys that the server has partly masked."""
        text = self.redact(text)
        for secret in self._secrets:
            if len(secret) < _MIN_SECRET:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", _HIDDEN, text)
        return _HALF_MASKED.sub(_HIDDEN, text)


def _encodings(secret: str) -> set[str]:
    in_json = json.dumps(secret)[1:-1]
    return {secret, in_json, in_json.replace("/", "\\/"), quote(secret, safe="")}
