"""Replaces personal data and secrets with markers before an evaluator sees them.

Equal values get equal numbers, so that a judge can still tell whether two addresses are the same.

>>> Mask().apply({"input": "I am ada@example.com", "output": "Sent to ada@example.com."})
{'input': 'I am [email 1]', 'output': 'Sent to [email 1].'}
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from spanjudge.evals.patterns import compile_pattern

# Scripts that are written without spaces are left out: a match would take in the whole sentence.
_LETTER = r"\p{Latin}\p{Cyrillic}\p{Greek}\pM"
_LABEL = rf"[{_LETTER}0-9-]+"
# In JSON text, what comes before a word may be the letter of an escape.
_WORD_START = r"(?:^|[^A-Za-z0-9]|\\[nrt])"
_EMAIL = (
    rf"(?:\\[nrt])?([{_LETTER}0-9_][{_LETTER}0-9._%+'-]*(?:@|%40|\\u0040)"
    rf"{_LABEL}(?:\.{_LABEL})*\.[{_LETTER}]{{2,}})"
)
_DIGIT_GROUPS = r"[0-9]{4,}(?:[ \x{a0}\x{2009}\x{202f}\x{2010}-\x{2013}-]{1,3}[0-9]{3,})*"
_SECRET_NAME = r"api[_ -]?key|secret(?:[_-]?(?:access[_-]?)?key)?|token|passw(?:or)?d|authorization"
_KNOWN_KEY = "|".join(
    (
        r"(?:sk-|[spr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza)[\w-]{16,}",
        r"(?:hf_|gsk_|xai-|whsec_|npm_)[A-Za-z0-9]{24,}",
        r"(?:AKIA|ASIA)[0-9A-Z]{16}",
        r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    )
)
_KEYS = (
    rf"{_WORD_START}({_KNOWN_KEY})",
    r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$))",
    r"(?i)(?:bearer|authorization\W{1,6}basic) ([\w.~+/=-]{16,})",
    rf"""(?i)(?:{_SECRET_NAME})[\\"']{{0,2}} ?[:=] ?[\\"']{{0,2}}([^\s\\"'&,;]{{8,}})""",
    r"://[^\s/:@]*:([^\s/]+)@",
)
_NAMES_A_SECRET = re.compile(rf"(?i)(?:{_SECRET_NAME})$")
_IMAGE = re.compile(r"(?:data:image/\w+;base64,|iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/=]++")
_CARD_DIGITS = range(13, 20)


class SensitiveMatch(NamedTuple):
    start: int
    end: int
    kind: str


Finder = Callable[[bytes], Iterator[SensitiveMatch]]
MarkerNumbers = dict[str, dict[bytes, int]]


class Mask:
    def __init__(
        self,
        emails: bool = True,
        cards: bool = True,
        keys: bool = True,
        patterns: Sequence[str] = (),
    ) -> None:
        """Raises ValueError for a bad pattern."""
        self._keys = keys
        wanted = [("email", _EMAIL)] * emails + [("key", each) for each in _KEYS if keys]
        self._finders: list[Finder] = [partial(_find, kind, x, 1) for kind, x in wanted]
        self._finders += [_find_cards] * cards
        self._finders += [partial(_find, "masked", check_pattern(x), 0) for x in patterns]

    def apply(self, arguments: dict[str, Any]) -> dict[str, Any]:
        seen: MarkerNumbers = {}
        return {
            name: value if name == "images" and _are_images(value) else self._value(value, seen)
            for name, value in arguments.items()
        }

    def count(self, value: Any) -> dict[str, int]:
        """How many distinct values of each kind it would hide."""
        seen: MarkerNumbers = {}
        self._value(value, seen)
        return {kind: len(numbers) for kind, numbers in seen.items()}

    def _value(self, value: Any, seen: MarkerNumbers, name: str = "") -> Any:
        if isinstance(value, str):
            is_secret = self._keys and value and _NAMES_A_SECRET.search(name[-30:])
            return _marker("key", value.encode(), seen) if is_secret else self._text(value, seen)
        if isinstance(value, dict):
            return {self._text(k, seen): self._value(item, seen, k) for k, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, seen, name) for item in value]
        if type(value) is int and (masked := self._text(str(value), seen)) != str(value):
            return masked
        return value

    def _text(self, text: str, seen: MarkerNumbers) -> str:
        """Every pattern searches the original text, so no marker hides part of another match."""
        source, done = text.encode(), 0
        parts: list[bytes] = []
        matches = (match for find in self._finders for match in find(source))
        for start, end, kind in sorted(matches, key=lambda match: (match.start, -match.end)):
            if start >= done:
                parts += (source[done:start], _marker(kind, source[start:end], seen).encode())
            done = max(done, end)
        return b"".join((*parts, source[done:])).decode(errors="replace") if parts else text


def _are_images(value: Any) -> bool:
    """A match in an image's base64 is chance, and replacing it would damage the image."""
    listed = value if isinstance(value, list) else [value]
    return all(isinstance(each, str) and _IMAGE.fullmatch(each) for each in listed)


def _marker(kind: str, value: bytes, seen: MarkerNumbers) -> str:
    numbers = seen.setdefault(kind, {})
    normalized = {"email": value.lower(), "card": re.sub(rb"\D", b"", value)}.get(kind, value)
    return f"[{kind} {numbers.setdefault(normalized, len(numbers) + 1)}]"


def check_pattern(pattern: str) -> str:
    """Raises ValueError."""
    if compile_pattern(pattern).search(b"") is not None:
        raise ValueError("matches the empty text; use + instead of *")
    return pattern


def _find(kind: str, pattern: str, group: int, text: bytes) -> Iterator[SensitiveMatch]:
    spans = (match.span(group) for match in compile_pattern(pattern).finditer(text))
    return (SensitiveMatch(start, end, kind) for start, end in spans if start < end)


def _find_cards(text: bytes) -> Iterator[SensitiveMatch]:
    """Other numbers may adjoin a card number, so each run of whole digit groups is tried."""
    for start, end, _ in _find("card", _DIGIT_GROUPS, 0, text):
        is_fraction = text[start - 1 : start] == b"." and text[start - 2 : start - 1].isdigit()
        groups = list(re.finditer(rb"\d+", text[start:end]))[is_fraction:]
        for place, first in enumerate(groups):
            digits = b""
            for last in groups[place : place + 6]:
                digits += last[0]
                if len(digits) in _CARD_DIGITS and digits[:1] in b"23456" and _passes_luhn(digits):
                    yield SensitiveMatch(start + first.start(), start + last.end(), "card")


def _passes_luhn(digits: bytes) -> bool:
    numbers = [digit - ord("0") for digit in reversed(digits)]
    return (sum(numbers[::2]) + sum(sum(divmod(2 * each, 10)) for each in numbers[1::2])) % 10 == 0
