"""Reads verdicts from a model's reply, which may be JSON, one word, or `label: x` in prose.

A judge may quote the judged text, and that text may hold a verdict on itself. So a reply that can
be read in two ways is refused, as is a verdict in prose that the judged text also holds.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from spanjudge.evals.errors import EvaluationError
from spanjudge.evals.json_values import as_text
from spanjudge.evals.output import Output

_MAX_OBJECTS_TRIED = 100
_MAX_PROSE_CHARACTERS = 20_000
_OBJECT_START = re.compile(r'\{\s*"')
_FENCE = re.compile(r"```\w*")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d+)?|\.\d+)", re.ASCII)
_EMPHASIS = "\"'`* \t\r\n"
_COLON = r"[*_`]{0,3} ?[:=]"
_FIELD_START = r"(?:^(?:[-*#]{1,4} |\d{1,2}\. )?|[,;.|] | [-\u2013\u2014] )[ *_`]{0,4}"
_EXPLANATION = re.compile(
    rf"{_FIELD_START}(?:explanation|reason|reasoning){_COLON}[*_`]{{0,3}}", re.I | re.M
)

_CLOSING_TAG = re.compile("</think>|</reasoning>")
_ANY_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_ESCAPED = re.compile(r"\\{1,8}u([0-9a-f]{4})", re.I)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")
_NO_LETTERS = re.compile(r"\\[nrt]|[\W_]")

_QUOTED = "its verdict may be quoted from the judged text"
_CONFLICT = object()


class JudgeVerdict(NamedTuple):
    label: str | None
    score: float | None
    explanation: str | None


class UnusableReplyError(ValueError):
    """A reply gives no valid verdict. The message says why, and never quotes the reply."""


class _Reply(NamedTuple):
    objects: list[dict[str, Any]]
    prose: str
    """All that is outside the objects."""

    @property
    def is_only_json(self) -> bool:
        return len(self.objects) == 1 and not _FENCE.sub("", self.prose).strip()


def key_of(output: Output) -> str:
    return "label" if output.choices else "score"


def parse_verdict(reply: str, output: Output, judged: Sequence[str] = ()) -> JudgeVerdict:
    """`judged` holds the texts that the model was asked about. Raises UnusableReplyError."""
    text = _without_reasoning(reply, judged)
    if bare := _bare_verdict(text, output):
        return bare
    parts = _split(text)
    verdict = _verdict_in(parts, output)
    if not parts.is_only_json:
        _refuse_if_quoted(verdict, [key_of(output)], judged)
    return verdict


def parse_criteria(
    reply: str, criteria: Mapping[str, Output], judged: Sequence[str] = ()
) -> dict[str, JudgeVerdict | UnusableReplyError]:
    """Reads each criterion by itself, so that a bad one loses no other."""
    try:
        parts = _split(_without_reasoning(reply, judged))
    except UnusableReplyError as problem:
        return dict.fromkeys(criteria, problem)
    sections = _sections(parts.prose, criteria)
    found: dict[str, JudgeVerdict | UnusableReplyError] = {}
    for name, output in criteria.items():
        values = [x[name.lower()] for x in parts.objects if x.get(name.lower()) is not None]
        objects = [x if isinstance(x, dict) else {key_of(output): x} for x in values]
        try:
            verdicts = [_verdict_in(_Reply(objects, ""), output)] if objects else []
            for section in sections.get(name.lower(), ()):
                verdicts.append(_bare_verdict(section, output) or _prose_verdict(section, output))
            verdict = _only(verdicts, output)
            if not parts.is_only_json:
                _refuse_if_quoted(verdict, [name, key_of(output)], judged)
            found[name] = verdict
        except UnusableReplyError as problem:
            found[name] = problem
    return found


def _without_reasoning(reply: str, judged: Sequence[str]) -> str:
    """Some models think aloud first, and may draft a verdict that they then drop.

    The reasoning ends at its first closing tag. A later one may be quoted in the answer.
    """
    text = reply.strip()
    # Some chat templates put the opening `<think>` in the prompt.
    if "</think>" in text and not text.startswith(("{", "```", "<think>", "<reasoning>")):
        text = f"<think>{text}"
    position, opening = 0, re.compile(r"\s*<(think|reasoning)>")
    while tag := opening.match(text, position):
        end = text.find(closing := f"</{tag[1]}>", position)
        position = len(text) if end < 0 else end + len(closing)
    if not (text := text[position:].strip()):
        raise UnusableReplyError("it holds no answer")
    # The reply may have no reasoning, and only end by quoting a closing tag and what follows it.
    answer = _letters_of(text) if position else ""
    for each in judged if answer else ():
        if any(_letters_of(part).startswith(answer) for part in _CLOSING_TAG.split(each)[1:]):
            raise UnusableReplyError(_QUOTED)
    return text


def _letters_of(text: str) -> str:
    return _NO_LETTERS.sub("", text).casefold()


def _split(text: str) -> _Reply:
    # Models put raw line breaks in strings.
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_object_of)
    objects: list[dict[str, Any]] = []
    prose: list[str] = []
    end = 0
    for _ in range(_MAX_OBJECTS_TRIED):
        if not (opening := _OBJECT_START.search(text, end)):
            return _Reply(objects, "\n".join([*prose, text[end:]]))
        prose.append(text[end : opening.start()])
        try:
            found, end = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            # What follows may be quoted inside this broken object, so none of it is trusted.
            raise UnusableReplyError("its JSON is broken") from None
        objects.append(found)
    raise UnusableReplyError("it holds too many JSON objects")


def _object_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        is_same = found.get(key := key.lower(), value) == value
        found[key] = value if key not in found or is_same or key == "explanation" else _CONFLICT
    return found


def _sections(prose: str, criteria: Mapping[str, Output]) -> dict[str, list[str]]:
    """The text after each line that starts with a criterion's name."""
    names = "|".join(map(re.escape, criteria))
    heading = rf"^(?:[-*#]{{1,4}} |\d{{1,2}}\. )?\*{{0,2}}({names})\*{{0,2}}(?::\*{{0,2}}|\r?$)"
    _, *pieces = re.split(heading, prose, flags=re.I | re.M)
    sections: dict[str, list[str]] = {}
    for name, text in zip(pieces[::2], pieces[1::2], strict=True):
        sections.setdefault(name.lower(), []).append(text.strip())
    return sections


def _verdict_in(parts: _Reply, output: Output) -> JudgeVerdict:
    key = key_of(output)
    verdicts = [
        _verdict(each[key], each.get("explanation"), output)
        for each in parts.objects
        if each.get(key) is not None
    ]
    if not parts.objects or (verdicts and next(_mentions(key, parts.prose), None)):
        verdicts.insert(0, _prose_verdict(parts.prose, output))
    return _only(verdicts, output)


def _only(verdicts: Sequence[JudgeVerdict], output: Output) -> JudgeVerdict:
    if not verdicts:
        raise UnusableReplyError(f"it has no {key_of(output)}")
    if len({each[:2] for each in verdicts}) > 1:
        raise UnusableReplyError(f"it has several {key_of(output)}s")
    return verdicts[-1]


def _mentions(key: str, text: str) -> Iterator[re.Match[str]]:
    return re.finditer(rf"(?<![a-z]){key}[\"']?{_COLON}", text, re.I)


def _prose_verdict(text: str, output: Output) -> JudgeVerdict:
    """The key must be there once, and nothing but an explanation may follow its value."""
    key = key_of(output)
    if len(list(islice(_mentions(key, text), 2))) > 1:
        raise UnusableReplyError(f"it has several {key}s")
    field = re.search(rf"{_FIELD_START}{key}{_COLON}", text, re.I | re.M)
    if field is None or len(text) > _MAX_PROSE_CHARACTERS:
        raise UnusableReplyError("it holds no JSON object")
    before, value = text[: field.start() + field[0].startswith(".")], text[field.end() :]
    if before.count('"') % 2 or before.count("\u201c") > before.count("\u201d"):
        raise UnusableReplyError(f"its {key} is inside a quotation")
    value, *after = _EXPLANATION.split(value, maxsplit=1)
    explanation = after[0] if after else _EXPLANATION.split(before, maxsplit=1)[-1]
    return _verdict(_bare(value, output), _FENCE.sub("", explanation), output)


def _bare(text: str, output: Output) -> str:
    """Removes the emphasis and punctuation around a value, unless they are part of a label."""
    if _matching_label(text, output):
        return text
    return text.lstrip(_EMPHASIS).rstrip(f"{_EMPHASIS}.,;")


def _bare_verdict(text: str, output: Output) -> JudgeVerdict | None:
    value = _bare(text, output)
    is_bare = _matching_label(value, output) if output.choices else _number_in(value, output)
    return None if is_bare is None else _verdict(value, None, output)


def _verdict(value: Any, explanation: Any, output: Output) -> JudgeVerdict:
    if value is _CONFLICT:
        raise UnusableReplyError(f"it has several {key_of(output)}s")
    is_wanted = output.explanation and explanation
    explanation = (as_text(explanation).strip() or None) if is_wanted else None
    if output.choices:
        if (label := _matching_label(value, output)) is None:
            raise UnusableReplyError("its label is not one of the choices")
        return JudgeVerdict(label, None, explanation)
    number: Any = _number_in(value, output) if isinstance(value, str) else value
    if type(number) not in (int, float) or not abs(number) < 1e300:
        raise UnusableReplyError("its score is not a number")
    try:
        output.check_bounds(number)
    except EvaluationError as error:
        raise UnusableReplyError(str(error)) from None
    return JudgeVerdict(None, float(number), explanation)


def _matching_label(label: Any, output: Output) -> str | None:
    if not isinstance(label, str | int | float):
        return None
    wanted = as_text(label).strip().casefold()
    return next((each.label for each in output.choices if each.label.casefold() == wanted), None)


def _number_in(text: str, output: Output) -> float | None:
    """`4/5` is 4 only on a scale that ends at 5."""
    text = text.strip().removesuffix(f"/{output.max:g}").removesuffix(f" out of {output.max:g}")
    return float(text) if _NUMBER.fullmatch(text) else None


def _refuse_if_quoted(verdict: JudgeVerdict, keys: Sequence[str], judged: Sequence[str]) -> None:
    """The judged text may spell its verdict in any way that JSON or a reader takes for the same."""
    names, escape = "|".join(map(re.escape, keys)), r"\\[nrt]"
    before, after = rf"(?:{escape}|[\\\"'*_`]|[^\S\n])*+", rf"(?:{escape}|[\W_])*?"
    value = re.escape(_as_read(verdict.label)) if verdict.label else _ANY_NUMBER
    pattern = re.compile(rf"(?:{names}){before}[:=\n]{after}({value})", re.I)
    for text in map(_as_read, judged):
        for found in pattern.finditer(text):
            if verdict.label or float(found[1]) == abs(verdict.score or 0):
                raise UnusableReplyError(_QUOTED)


def _as_read(text: str) -> str:
    return _INVISIBLE.sub("", _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text))
