"""The labelled examples and guidelines that go before an aligned prompt, as plain text."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from spanjudge.evals.json_values import as_text

_OPENING = "People labelled these earlier cases. Learn from them, and do not judge them.\n"
_EXAMPLES = re.compile(rf"\A{re.escape(_OPENING)}<examples>\n[^<]*</examples>")


def as_json_line(value: Any) -> str:
    """One line without `<`, so that the text in it can close no tag and be no control token."""
    return as_text(json.dumps(value, ensure_ascii=False)).replace("<", "\\u003c")


def preface_of(examples: Sequence[Mapping[str, Any]], guidelines: Sequence[str]) -> str:
    parts = []
    if examples:
        lines = "\n".join(map(as_json_line, examples))
        parts.append(f"{_OPENING}<examples>\n{lines}\n</examples>")
    if guidelines:
        one_line_each = (" ".join(each.split()).replace("<|", "<| ") for each in guidelines)
        parts.append("\n- ".join(["Follow these guidelines when you judge:", *one_line_each]))
    return "".join(f"{each}\n\n" for each in parts)


def without_examples(message: str) -> str:
    """For a judge's own trace. Erasing an example's trace would not find the copies in those."""
    return _EXAMPLES.sub("[The labelled examples are left out of this trace.]", message)
