"""Reads the parameters of `evaluate` from TypeScript source, without running it.

The source is tokenized only as far as finding the signature needs. Deno checks its syntax.
"""

import json
import re
from itertools import pairwise
from typing import Any, NamedTuple

from spanjudge.evals.code.program import SourceError
from spanjudge.evals.parameters import Parameter

_EXAMPLE = "`export function evaluate({ output }: { output: string })`"
_TYPES = {"string": str, "boolean": bool, "string[]": list[str], "Array<string>": list[str]}
_DECLARING = ("function", "const", "let", "var")
_KEY = re.compile(r"""[\w$]+|"[^"\\]+"|'[^'\\]+'""")

_TOKEN = re.compile(
    r"""(?P<blank>\s+|//.*|/\*(?s:.*?)(?:\*/|\Z))
      | "(?:\\(?s:.)|[^"\\\n])*+"? | '(?:\\(?s:.)|[^'\\\n])*+'?
      | \d[\w.]* | [\w$]+ | \.\.\. | => | \+\+ | -- | .""",
    re.VERBOSE,
)
_REGEX = re.compile(r"/(?:\\.|\[(?:\\.|[^\]\\\n])*+\]?|[^/\\\n])*+/?")
_TEMPLATE_PART = re.compile(r"[`}](?:\\.|\$(?!\{)|[^`\\$])*+(`|\$\{)?", re.DOTALL)
_BEFORE_REGEX = {*"([{},;:=&|?+-*%<>~^", "=>", "return", "case", "typeof", "of", "in", "else"}
_OPENING, _CLOSING = {*"([{"}, {*")]}"}


class _Token(NamedTuple):
    text: str
    line: int
    depth: int
    """How many brackets enclose the token. A bracket does not count itself."""


def typescript_parameters(source: str) -> dict[str, Parameter]:
    """The parameters are the keys of the destructured argument. Raises SourceError."""
    tokens = _tokenize(source)
    opening = _signature_start(tokens, source)
    signature = _between_brackets(tokens, opening)
    if not signature:
        return {}
    pattern = _between_brackets(signature, 0)
    rest = signature[len(pattern) + 2 :]
    if signature[0].text != "{":
        problem = f"evaluate must take one destructured object, as in {_EXAMPLE}"
        raise SourceError(problem, source, tokens[opening].line)
    members = _members(_object_type(rest, tokens))
    parameters = {}
    for entry in _entries(pattern):
        if not _KEY.fullmatch(entry[0].text):
            problem = "only named keys get a value, so name each one"
            raise SourceError(problem, source, entry[0].line)
        name = entry[0].text.strip("\"'")
        optional, kind = members.get(name, (False, object))
        equals = [i for i, each in enumerate(entry) if each[::2] == ("=", entry[0].depth)]
        default = _value_of(entry[equals[0] + 1 :]) if equals else None
        parameters[name] = Parameter(name, kind, not (optional or equals), default)
    return parameters


def _signature_start(tokens: list[_Token], source: str) -> int:
    """The index of the bracket that opens the parameters."""
    top = [(index, token) for index, token in enumerate(tokens) if token.depth == 0]
    texts = [token.text for _, token in top]
    for at in reversed(range(1, len(top))):
        if texts[at] == "evaluate" and texts[at - 1] in _DECLARING:
            after = texts[at:]
            start = after.index("=") if texts[at - 1] != "function" and "=" in after else 0
            if "(" in after[start:] and not {";", "=>"} & {*after[start : after.index("(", start)]}:
                return top[at + after.index("(", start)][0]
            raise SourceError(f"evaluate must look like {_EXAMPLE}", source, top[at][1].line)
    for keyword, name in pairwise(tokens):
        if keyword.text in _DECLARING and name.text == "evaluate":
            problem = "evaluate must be at the top level, but a bracket above it is still open"
            raise SourceError(problem, source, name.line)
    raise SourceError(f"the source needs a top-level function such as {_EXAMPLE}")


def _object_type(annotation: list[_Token], tokens: list[_Token]) -> list[_Token]:
    """The body of the type, written in place or declared by `type` or `interface`."""
    match _texts(annotation[:2]):
        case [":", "{"]:
            return _between_brackets(annotation, 1)
        case [":", name]:
            texts = _texts(tokens)
            for at in range(len(texts)):
                for head in (["interface", name, "{"], ["type", name, "=", "{"]):
                    if texts[at : at + len(head)] == head:
                        return _between_brackets(tokens, at + len(head) - 1)
    return []


def _members(body: list[_Token]) -> dict[str, tuple[bool, Any]]:
    """For each key of an object type: whether it is optional, and its type."""
    texts = [text for text in _texts(body) if text != "readonly"]
    depths = [each.depth for each in body if each.text != "readonly"]
    colons = [at for at, text in enumerate(texts) if at and (text, depths[at]) == (":", depths[0])]
    keys = [at - 2 if texts[at - 1] == "?" else at - 1 for at in colons]
    members = {}
    for key, colon, end in zip(keys, colons, [*keys[1:], len(texts)], strict=False):
        options = set("".join(texts[colon + 1 : end]).rstrip(";,").split("|"))
        optional = texts[colon - 1] == "?" or "undefined" in options
        kind = _TYPES.get("|".join(options - {"undefined", "null"}), object)
        members[texts[key].strip("\"'")] = (optional, kind)
    return members


def _entries(pattern: list[_Token]) -> list[list[_Token]]:
    entries: list[list[_Token]] = [[]]
    for token in pattern:
        if (token.text, token.depth) == (",", pattern[0].depth):
            entries.append([])
        else:
            entries[-1].append(token)
    return [entry for entry in entries if entry]


def _value_of(default: list[_Token]) -> Any:
    """A default's value, for display only: the sandbox computes the real one."""
    text = "".join(_texts(default))
    if re.fullmatch(r"'[^'\\]*'", text):
        return text[1:-1]
    try:
        return None if text.startswith(("[", "{")) else json.loads(text)
    except ValueError:
        return None


def _texts(tokens: list[_Token]) -> list[str]:
    return [token.text for token in tokens]


def _tokenize(source: str) -> list[_Token]:
    """Comments are dropped. A string, a regex or a run of a template's text is one token."""
    tokens: list[_Token] = []
    brackets: list[str] = []
    position, line = 0, 1
    while position < len(source):
        first = source[position]
        resumes_template = first == "}" and brackets[-1:] == ["${"]
        if first == "`" or resumes_template:
            pattern = _TEMPLATE_PART
        elif first == "/" and source[position + 1 : position + 2] not in "/*":
            pattern = _REGEX if _expects_value(tokens) else _TOKEN
        else:
            pattern = _TOKEN
        match = pattern.match(source, position)
        assert match
        text = match[0]
        if brackets and (resumes_template or text in _CLOSING):
            brackets.pop()
        if match.lastgroup != "blank":
            tokens.append(_Token(text, line, len(brackets)))
        if text in _OPENING:
            brackets.append(text)
        elif pattern is _TEMPLATE_PART and match[1] == "${":
            brackets.append("${")
        position, line = match.end(), line + text.count("\n")
    return tokens


def _expects_value(tokens: list[_Token]) -> bool:
    """Whether a slash here starts a regex. `!` negates what follows, or asserts what precedes."""
    before = next((each.text for each in reversed(tokens) if each.text != "!"), ";")
    return before in _BEFORE_REGEX or before.endswith("${")


def _between_brackets(tokens: list[_Token], opening: int) -> list[_Token]:
    """The tokens between the bracket at index `opening` and the one that closes it."""
    depth = tokens[opening].depth
    ends = (index for index in range(opening + 1, len(tokens)) if tokens[index].depth <= depth)
    return tokens[opening + 1 : next(ends, len(tokens))]
