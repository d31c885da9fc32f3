"""Finds the documents that a trace retrieved for its answer."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from spanjudge.conventions import (
    NormalizedSpan,
    RetrievedDocument,
    documents_in,
    holds_documents,
    parsed,
)
from spanjudge.extraction.tree import SpanTree

ResultOf = Callable[[NormalizedSpan], str | None]
"""Gives a TOOL span's result, which may be recorded only in the model's next prompt."""


def is_retrieval(span: NormalizedSpan) -> bool:
    return span.kind in ("RETRIEVER", "RERANKER") or bool(span.documents)


def documents_of(tree: SpanTree, result_of: ResultOf) -> list[RetrievedDocument] | None:
    """Returns each document once, in the order found, or None if no retrieval ran."""
    retrievals = [span for span in tree.spans if is_retrieval(span)]
    if not retrievals:
        return _inferred_documents(tree)
    # The result of a retriever that wraps others replaces theirs.
    outer = tree.nearest_above(lambda span: span.kind == "RETRIEVER" and bool(span.documents))
    found: dict[str | None, RetrievedDocument] = {}
    retrievals = [span for span in retrievals if not outer[span]]
    from_tools = _documents_from_tools(tree, retrievals, result_of)
    for span in retrievals:
        if span.documents:
            for candidate in span.candidate_documents:
                found.pop(_identity(candidate), None)
        for document in from_tools.get(span, span.documents):
            found.setdefault(_identity(document), document)
    return list(found.values())


def _documents_from_tools(
    tree: SpanTree, retrievals: list[NormalizedSpan], result_of: ResultOf
) -> dict[NormalizedSpan, list[RetrievedDocument]]:
    """Gives retrievers that recorded no text the result of the tool that they ran in."""
    textless = [
        span
        for span in retrievals
        if span.documents and all(document.content is None for document in span.documents)
    ]
    if not textless:
        return {}
    tool_above = tree.nearest_above(lambda span: span.kind == "TOOL")
    by_tool = defaultdict(list)
    for span in textless:
        by_tool[tool_above[span]].append(span)
    # A tool that asks a model about the documents returns that model's words, and not theirs.
    for span in tree.spans:
        inside = by_tool.get(tool_above[span]) if span.kind == "LLM" else None
        if inside and span.raw.start_ns >= inside[0].raw.start_ns:
            del by_tool[tool_above[span]]
    found: dict[NormalizedSpan, list[RetrievedDocument]] = {}
    for tool, spans in by_tool.items():
        if tool and not tool.failed and (result := result_of(tool)):
            references = [document for span in spans for document in span.documents]
            if _holds_text(parsed(result), {document.id for document in references}):
                found |= {span: [] for span in spans} | {spans[0]: _with_text(references, result)}
    return found


def _holds_text(result: object, ids: set[str | None]) -> bool:
    """A tool may return nothing, or only the ids and scores that its retriever recorded."""
    if isinstance(result, dict | list):
        items = result.values() if isinstance(result, dict) else result
        return any(_holds_text(item, ids) for item in items)
    return isinstance(result, str) and result not in ids and result not in ("null", "None")


def _with_text(references: list[RetrievedDocument], result: str) -> list[RetrievedDocument]:
    listed = documents_in(result)
    # LangChain's retriever tool joins the documents with blank lines.
    pieces = result.split("\n\n") if len(references) > 1 else [result]
    texts = [document.content for document in listed] or pieces
    if len(texts) != len(references) or any(document.id for document in listed):
        return listed or [RetrievedDocument(None, result, None)]
    return [replace(each, content=text) for each, text in zip(references, texts, strict=True)]


def _inferred_documents(tree: SpanTree) -> list[RetrievedDocument] | None:
    """With no retriever span, uses the steps that return documents and were given none."""
    found = {
        _identity(document): document
        for span in tree.spans
        if span.kind in ("CHAIN", "UNKNOWN")
        and holds_documents(
            span.output_value, strictly="retriev" not in span.raw.proto.name.lower()
        )
        and not holds_documents(span.input_value, strictly=True)
        for document in documents_in(span.output_value)
    }
    return list(found.values()) or None


def _identity(document: RetrievedDocument) -> str | None:
    """Identifies a document by content, because the chunks of one source often share its id."""
    return document.content or document.id
