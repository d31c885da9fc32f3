"""Retrieved documents, parsed from the result of any library's retriever."""

import re
from dataclasses import dataclass
from typing import Any

from spanjudge.conventions.parsing.values import (
    as_dict,
    as_number,
    as_text,
    first_of,
    is_repr,
    normalized_key,
    parse_repr,
    parsed,
    whole_part,
)

_RESULT_LIST_KEYS = (
    *("documents", "docs", "nodes", "results", "matches", "hits", "chunks"),
    *("output", "outputs", "result", "data"),
)
_WRAPPER_KEYS = ("document", "node", "kwargs", "payload", "_source", "metadata")
_TEXT_KEYS = ("content", "page_content", "pageContent", "text", "document", "snippet")
_DOCUMENT_ONLY_KEYS = {"page_content", "pageContent", "node"}
# Keys that point to a document or rank it, spelled without underscores or capitals.
_REFERENCE_KEY = re.compile(
    r"(?:doc|document|chunk|node|file)?(?:id|uuid|name)|\w*score|distance|similarity|rank|index"
    r"|source|url|uri|path|title|page|type|lc|version|namespace|collection|values|vector|embedding"
)
_SHORTEST_PASSAGE = 30


@dataclass(frozen=True, slots=True)
class RetrievedDocument:
    id: str | None
    content: str | None
    score: float | None


def documents_in(value: Any) -> list[RetrievedDocument]:
    """Parses a retriever's result, or the whole documents of one that was cut off."""
    if isinstance(value, str) and isinstance(value := parsed(value), str):
        if (whole := whole_part(value, items=True)) is None:
            return []
        return documents_in(whole) or [RetrievedDocument(None, None, None)]
    return [_document(item) for item in _results(value)]


def holds_documents(value: Any, *, strictly: bool) -> bool:
    """Tests for a retriever's result. `strictly` requires a key that only documents have."""
    results = [as_dict(item) for item in _results(value)]
    if strictly and any(_DOCUMENT_ONLY_KEYS.isdisjoint(item) for item in results):
        return False
    return bool(results) and all(_field(item, *_TEXT_KEYS) for item in results)


def _results(value: Any) -> list[Any]:
    while isinstance(value, dict):
        value = first_of(value, *_RESULT_LIST_KEYS)
    items = value if isinstance(value, list) else []
    return [(isinstance(item, str) and parse_repr(item)) or parsed(item) for item in items if item]


def _document(item: Any) -> RetrievedDocument:
    match item:
        case [document, int(score) | float(score)]:
            item = {"document": document, "score": score}
        case int():
            item = {"id": item}
    return RetrievedDocument(
        id=_field(item, "id", "id_", "_id"),
        content=_field(item, *_TEXT_KEYS) or (as_text(item) if _is_content(item) else None),
        score=as_number(first_of(as_dict(item), "score", "_score", "relevance_score")),
    )


def _is_content(item: Any, *, is_metadata: bool = False) -> bool:
    """Tests whether an item with no text field, such as a table's row, is more than a reference."""
    if isinstance(item, str):
        return len(item) >= _SHORTEST_PASSAGE if is_metadata else not is_repr(item)
    if not isinstance(item, dict):
        return bool(item) and not is_metadata
    return any(
        _is_content(value, is_metadata=is_metadata or key == "metadata")
        for key, value in item.items()
        if value and not _REFERENCE_KEY.fullmatch(normalized_key(key))
    )


def _field(document: Any, *keys: str) -> str | None:
    outer = as_dict(document)
    layers = [outer, *(as_dict(outer.get(key)) for key in _WRAPPER_KEYS)]
    found = (layer.get(key) for layer in layers for key in keys)
    return next((as_text(each) for each in found if type(each) in (str, int)), None)
