"""Parses span text into structures, and converts untrusted values to a wanted type.

No public function here raises or executes anything, and every result can be written as JSON.
"""

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import orjson

from spanjudge.conventions.parsing.blobs import LARGE_BLOB_CHARACTERS, media_marker, without_blobs
from spanjudge.otlp.json_decoding import parse_json

MAX_DEPTH = 64
LIST_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")
_PARSE_ERRORS = (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError)
_MAX_PYTHON_CHARACTERS = 100_000
_STRUCTURE_START = re.compile(r"\s*[{\[]")
_MEDIA_TYPE_KEYS = ("media_type", "mime_type", "mimeType", "mediaType")

_OBJECT_REPR = re.compile(
    r"<[\w.<> ]{1,200} at 0x[0-9a-f]+>|<(?:[\w.]{1,200} object|(?:async_)?generator)>$"
    r"|[A-Z][a-z]\w{1,80}\((?:\)$|\s{0,20}\w{1,80}=)"
)
_BARE_FIELDS = re.compile(r"[a-z_]{1,80}=\S")  # How pydantic prints a model.
_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?"""
_NOT_SYNTAX = re.compile(
    rf"(?P<text>{_QUOTED})"
    r"|<[\w.]{1,200}: (?P<member>'[^'\\\n]{0,200}')>"
    r"|(?P<opaque><[^<>]{0,200}+>)"
    r"|(?<=[^,(\s]) (?=\w{1,80}=)"
)


def parsed(value: Any) -> Any:
    """Parses text that holds a JSON or Python dict or list. Any other value is only sanitized."""
    if isinstance(value, str) and _STRUCTURE_START.match(value):
        for parse in (parse_json, _parse_python_literal):
            try:
                return _sanitize(parse(value), MAX_DEPTH)
            except _PARSE_ERRORS:
                continue
    return sanitize(value)


def is_repr(text: str) -> bool:
    """Tests whether text is the `repr` of an object, even one that cannot be parsed."""
    return bool(_OBJECT_REPR.match(text) or parse_repr(text))


def parse_repr(text: str) -> dict[str, Any] | None:
    """Parses the `repr` of an object, which instrumentors record when JSON fails them.

    Returns None for other text, and for a `repr` that was cut short.

    >>> parse_repr("Reply(_role=<Role.AI: 'ai'>, parts=[TextPart(text='Hi')], client=<Client>)")
    {'type': 'Reply', 'role': 'ai', 'parts': [{'type': 'TextPart', 'text': 'Hi'}], 'client': None}
    >>> parse_repr("source='user' content='Hi'")
    {'source': 'user', 'content': 'Hi'}
    """
    is_bare = _BARE_FIELDS.match(text) and ("='" in text or '="' in text)
    if not (is_bare or _OBJECT_REPR.match(text)):
        return None
    try:
        tree = _python_syntax(f"_({text})" if is_bare else text, _as_syntax)
        fields = _through_json(_literal_value(tree))
    except _PARSE_ERRORS:
        return None
    # One field is not enough, since a person may well type `name='x'`.
    return fields if isinstance(fields, dict) and len(fields) > 1 else None


def unquoted(value: Any) -> Any:
    """Decodes text that is a single JSON string. Any other value is left as it is."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return parse_json(value)
    return value


def sanitize(value: Any) -> Any:
    """Replaces a decoded value's blobs with markers, and NaN and the infinities with None."""
    return _sanitize(value, 2 * MAX_DEPTH)


def as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return without_blobs(value)
    return None if value is None else orjson.dumps(sanitize(value)).decode()


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_number(value: Any) -> float | None:
    """Returns a finite number, also from numeric text, or else None."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return None
    return value if type(value) in (int, float) and math.isfinite(value) else None


def as_amount(value: Any) -> float | None:
    """Returns a count or a cost that is not negative and is small enough to add up safely."""
    number = as_number(value)
    return number if number is not None and 0 <= number < 1e12 else None


def as_count(value: Any) -> int | None:
    amount = as_amount(value)
    return None if amount is None else int(amount)


def sum_known(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def list_items(value: Any) -> list[Any]:
    """Returns the items of a list, or of a dict keyed by sparse indices, leaving out None."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(filter(LIST_INDEX.fullmatch, value), key=int)]
    return [item for item in value if item is not None] if isinstance(value, list) else []


def first_of(fields: dict[str, Any], *keys: str) -> Any:
    """Returns the value of the first of these keys that is set."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def media_type_of(fields: dict[str, Any]) -> str | None:
    media_type = first_of(fields, *_MEDIA_TYPE_KEYS)
    return media_type[:100] if isinstance(media_type, str) else None


def _python_syntax(text: str, rewrite: Callable[[str], str] = str) -> ast.expr:
    """Parses an expression after `rewrite` has changed its text. Raises one of _PARSE_ERRORS."""
    if len(text) > _MAX_PYTHON_CHARACTERS:
        raise ValueError("too long to be worth parsing")
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(rewrite(text.strip()), mode="eval").body


def _through_json(value: Any) -> Any:
    """Raises one of _PARSE_ERRORS for sets, bytes, lone surrogates and deep nesting."""
    return _sanitize(orjson.loads(orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS)), MAX_DEPTH)


def _sanitize(value: Any, levels_left: int) -> Any:
    if isinstance(value, str):
        return without_blobs(value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None:
        return None
    if not levels_left:
        raise ValueError("nested too deeply")
    if isinstance(value, list | tuple):
        return [_sanitize(item, levels_left - 1) for item in value]
    fields = {key: _sanitize(item, levels_left - 1) for key, item in value.items()}
    data = fields.get("data")
    if isinstance(data, str) and len(data) >= LARGE_BLOB_CHARACTERS and " " not in data:
        media_type = media_type_of(fields)
        fields["data"] = media_marker(media_type, data) if media_type else data
    return fields


def _parse_python_literal(text: str) -> Any:
    if "'" not in text:
        raise ValueError("not a Python literal worth parsing")
    return _through_json(ast.literal_eval(_python_syntax(text)))


def _as_syntax(text: str) -> str:
    return _NOT_SYNTAX.sub(
        lambda found: found["text"] or found["member"] or ("None" if found["opaque"] else ","), text
    )


def _literal_value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {
                str(_literal_value(key)): _literal_value(item)
                for key, item in zip(keys, values, strict=True)
            }
        case ast.Call(func=ast.Name(id=name), keywords=keywords):
            fields = {
                each.arg.lstrip("_"): _literal_value(each.value) for each in keywords if each.arg
            }
            return fields if name == "_" else {"type": name} | fields
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
    return None
