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

_CONSTRUCTOR = r"[A-Z]{1,8}[a-z]\w{0,80}\((?:\)$|\s{0,20}\w{1,80}=)"
_OPAQUE_OBJECT = r"<[\w.<> ]{1,200} at 0x[0-9a-f]+>"
_RECORD_START = re.compile(r'\s*+[{[<"]|\w{1,100}+[(=]')  # One quick test rules out most prose.
_VALUE_CLASS = re.compile(r"(?:datetime\.\w{1,20}|UUID|Decimal)\(")
_HOLDS_VALUE = re.compile(rf"""': (?:b['"]|<[\w.]{{1,200}}: '|{_VALUE_CLASS.pattern})""")
_PRINTED_START = re.compile(r"\[?\{'|\[[(<]")
_HOLDS_OBJECT = re.compile(rf"[\[( ](?:{_CONSTRUCTOR}|{_OPAQUE_OBJECT})")
_OBJECT_REPR = re.compile(
    rf"{_OPAQUE_OBJECT}|<(?:[\w.]{{1,200}} object|(?:async_)?generator)>$|\[?{_CONSTRUCTOR}"
    r"|\[object \w{1,40}\]$|<(?:not serializable|truncated due to size exceeding limit)>$"
)
_BARE_FIELDS = re.compile(r"[a-z_]{1,80}=\S")  # How pydantic prints a model.
_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?"""
_NOT_SYNTAX = re.compile(
    rf"(?P<text>{_QUOTED})"
    r"|<[\w.]{1,200}: (?P<member>'[^'\\\n]{0,200}')>"
    r"|(?P<opaque><[^<>]{0,200}+>)"
    r"|(?<=[^,(\s]) (?=\w{1,80}=)"
)
_BRACKET_OR_COMMA = re.compile(rf"{_QUOTED}|[][{{}}(),]")
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
# What may be left of the item in which a structure was cut: its key, and the start of its value.
_CUT_ITEM = re.compile(
    rf"\s*+(?:(?P<key>{_QUOTED})\s*+:\s*+|(?P<field>\w++)=)?"
    rf"(?:b?(?:{_QUOTED})\\?|<[^<>]*+|[\w.+-]*+)\s*+(?:\.\.\.|…)?"
)
_CUT_NOTICE = re.compile(r"[\[(<][^][()<>]{0,30}truncated[^][()<>]{0,30}[\])>]$", re.IGNORECASE)


class CutFields(dict[str, Any]):
    """The whole fields of a structure that was cut off. The field that was cut holds None."""


def parsed(value: Any) -> Any:
    """Parses text that holds a JSON or Python dict or list. Any other value is only sanitized."""
    if value is None:
        return None
    if isinstance(value, str) and _STRUCTURE_START.match(value):
        for parse in (parse_json, _parse_python_literal):
            try:
                return _sanitize(parse(value), MAX_DEPTH)
            except _PARSE_ERRORS:
                continue
    return sanitize(value)


def is_repr(text: str) -> bool:
    """Tests whether text is the `repr` of an object or holds one, even if it cannot be parsed."""
    if not _RECORD_START.match(text):
        return False
    is_long = len(text) > _MAX_PYTHON_CHARACTERS
    holds_one = _PRINTED_START.match(text) and (is_long or _HOLDS_OBJECT.search(text))
    if holds_one or _OBJECT_REPR.match(text):
        return text.rstrip().endswith((")", ">", "]", "}")) or is_cut_off(text)
    return bool(parse_repr(text))


def is_cut_off(text: str) -> bool:
    return whole_part(text) is not None


def whole_part(text: str, *, items: bool = False) -> CutFields | list[Any] | None:
    """Returns the whole fields of JSON or a `repr` that stops before its end, else None.

    An SDK cuts such text off when it exceeds OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT.
    A list that was cut is left out, since its last item is unknown, unless `items` is true.

    >>> whole_part('{"query": "Why?", "found": [{"id": 1}, {"id": 2, "text": "Bec')
    {'query': 'Why?', 'found': None}
    """
    if not _RECORD_START.match(text):
        return None
    if text.startswith(('"{\\"', '"[{\\"')):  # JSON that was encoded twice.
        return CutFields() if unquoted(text) is text else None
    if _has_bare_fields(text):
        text = f"_({_as_syntax(text)}"
    elif not (_STRUCTURE_START.match(text) or _OBJECT_REPR.match(text)):
        return None
    text = text[:-70] + _CUT_NOTICE.sub("", text[-70:])
    closers, item_start = _open_brackets(text)
    if not closers or not (item := _CUT_ITEM.fullmatch(text, item_start)):
        return None
    if text.startswith("_(") and len(closers) == 1 and not _ends_in_text(item[0]):
        return None  # Bare fields have no closing bracket.
    stub = f"{item['key']}: 0" if item["key"] else f"{item['field']}=0" if item["field"] else ""
    head = text[:item_start] + stub if stub else text[:item_start].removesuffix(",")
    closed = head + "".join(reversed(closers))
    for parse in (parse_json, _parse_printed):
        with suppress(*_PARSE_ERRORS):
            value = _sanitize(parse(closed), MAX_DEPTH)
            return _without_cut(value, len(closers), bool(stub), items) or CutFields()
    is_too_large = len(closers) > MAX_DEPTH or len(closed) > _MAX_PYTHON_CHARACTERS
    return CutFields() if is_too_large else None


def parse_repr(text: str) -> dict[str, Any] | None:
    """Parses the `repr` of an object, which instrumentors record when JSON fails them.

    Returns None for other text, and for a `repr` that was cut short.

    >>> parse_repr("Reply(_role=<Role.AI: 'ai'>, parts=[TextPart(text='Hi')], client=<Client>)")
    {'type': 'Reply', 'role': 'ai', 'parts': [{'type': 'TextPart', 'text': 'Hi'}], 'client': None}
    >>> parse_repr("source='user' content='Hi'")
    {'source': 'user', 'content': 'Hi'}
    """
    is_bare = _has_bare_fields(text)
    if not (is_bare or _OBJECT_REPR.match(text)):
        return None
    try:
        fields = _parse_printed(f"_({text})" if is_bare else text)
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


def normalized_key(key: str) -> str:
    """Makes `user_input` and `userInput` match."""
    return key.replace("_", "").lower()


def _has_bare_fields(text: str) -> bool:
    return bool(_BARE_FIELDS.match(text)) and ("='" in text or '="' in text)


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
        return value if len(value) < LARGE_BLOB_CHARACTERS else without_blobs(value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None:
        return None
    if not levels_left:
        raise ValueError("nested too deeply")
    if isinstance(value, (list, tuple)):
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
    try:
        return _through_json(ast.literal_eval(_python_syntax(text)))
    except _PARSE_ERRORS:
        if not (_HOLDS_OBJECT.search(text) or _HOLDS_VALUE.search(text)):
            raise
    return _parse_printed(text)


def _parse_printed(text: str) -> dict[str, Any] | list[Any]:
    """Parses a structure as Python prints it, with objects in it. Raises one of _PARSE_ERRORS."""
    value = _through_json(_literal_value(_python_syntax(text, _as_syntax)))
    if not isinstance(value, dict | list):
        raise ValueError("not a structure")
    return value


def _open_brackets(text: str) -> tuple[list[str], int]:
    """Returns the closers that the text lacks, outermost first, and where its last item starts."""
    closers: list[str] = []
    item_start = 0
    for token in _BRACKET_OR_COMMA.finditer(text):
        mark = text[token.start()]
        if mark in _CLOSERS:
            closers.append(_CLOSERS[mark])
        elif mark in "]})" and (not closers or closers.pop() != mark or not closers):
            return [], 0
        if mark not in "'\"":
            item_start = token.end()
    return closers, item_start


def _ends_in_text(item: str) -> bool:
    """Tests whether a field's value is quoted text that is not closed."""
    value = item.partition("=")[2]
    return value[:1] in ("'", '"') and (len(value) == 1 or not value.endswith(value[0]))


def _without_cut(value: Any, levels: int, in_field: bool, items: bool) -> Any:
    """Follows the last items down to the cut, and takes out those that are not whole."""
    if isinstance(value, list):
        return None if not items else value[:-1] if levels > 1 else value
    fields = CutFields(as_dict(value))
    if fields and (levels > 1 or in_field):
        last = next(reversed(fields))
        inner = fields[last]
        fields[last] = _without_cut(inner, levels - 1, in_field, items) if levels > 1 else None
    return fields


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
        case ast.Call(args=[_, *_]) if _VALUE_CLASS.match(text := ast.unparse(node)):
            return text
        case ast.Call(func=ast.Name(id=name), keywords=keywords):
            fields = {
                each.arg.lstrip("_"): _literal_value(each.value) for each in keywords if each.arg
            }
            return fields if name == "_" else {"type": name} | fields
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
    return None
