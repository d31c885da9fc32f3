"""The masked text by which each failure is grouped."""

import asyncio
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import starmap, zip_longest

from spanjudge.evals.masking import Mask
from spanjudge.extraction import Payload
from spanjudge.features.insights.sampling import SampledCase
from spanjudge.features.insights.target_reading import read_payloads
from spanjudge.features.insights.themes.results import TextSource
from spanjudge.runtime.context import Context

_LENGTH = 800
_TOPIC_LENGTH = 120
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=\u3002)|\n")
_SHORTEST_SENTENCE = 25
_TOKEN = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9][0-9.,:]*[0-9]\b|[a-z0-9]+", re.I
)


@dataclass(frozen=True, eq=False)
class FailureText:
    case: SampledCase
    source: TextSource
    text: str
    topic: str
    """For an explanation, the start of the input that it is about."""


async def read_texts(
    context: Context, cases: Sequence[SampledCase], mask: Mask | None, by: TextSource
) -> list[FailureText]:
    """Leaves out the failures that have no text."""

    def masked(text: str | None) -> str:
        """It comes before any cut, since half of an address no longer matches."""
        return (mask.apply({"text": text})["text"] if mask and text else text or "").strip()

    def input_of(payload: Payload, _: Payload) -> str:
        return _shortened(masked(payload["input"]))

    def text_of(case: SampledCase, given: str | None) -> FailureText:
        if by == "explanation" and (text := masked(case.annotation.explanation)):
            return FailureText(case, by, _shortened(text), (given or "")[:_TOPIC_LENGTH])
        return FailureText(case, "input", given or "", "")

    inputs = await read_payloads(context, [each.target for each in cases], input_of)
    texts = starmap(text_of, zip_longest(cases, inputs))
    return await asyncio.to_thread(lambda: [each for each in texts if each.text])


def sentences_of(text: str) -> list[str]:
    """A piece that is too short to mean much, such as `Hi.`, is joined to its neighbour."""
    sentences: list[str] = []
    for piece in filter(None, map(str.strip, _SENTENCE_END.split(text))):
        if sentences and min(len(piece), len(sentences[-1])) < _SHORTEST_SENTENCE:
            sentences[-1] += f" {piece}"
        else:
            sentences.append(piece)
    return sentences


def without_ids(text: str, kept: Container[str] = ()) -> str:
    """Replaces numbers and ids, so that texts from one template are equal."""
    return _TOKEN.sub(lambda x: "#" if _is_id(x[0]) and x[0] not in kept else x[0], text)


def shared_ids(texts: Sequence[str]) -> set[str]:
    """Returns the numbers and ids that every text has, such as a status code."""
    return set.intersection(*(set(filter(_is_id, _TOKEN.findall(each))) for each in texts))


def _is_id(token: str) -> bool:
    """A name with one digit, such as `s3`, is not an id."""
    return token.isdigit() or sum(map(str.isdigit, token)) > 1


def _shortened(text: str) -> str:
    """Keeps both ends, since a judge may give its conclusion first or last."""
    if len(text) <= _LENGTH:
        return text
    return f"{text[: _LENGTH // 2]}…\n…{text[-_LENGTH // 2 :]}"
