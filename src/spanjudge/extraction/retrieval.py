"""Finds the documents that a trace retrieved for its answer."""

from spanjudge.conventions import NormalizedSpan, RetrievedDocument, documents_in, holds_documents
from spanjudge.extraction.tree import SpanTree


def is_retrieval(span: NormalizedSpan) -> bool:
    return span.kind in ("RETRIEVER", "RERANKER") or bool(span.documents)


def documents_of(tree: SpanTree) -> list[RetrievedDocument] | None:
    """Returns each document once, in the order found, or None if no retrieval ran."""
    retrievals = [span for span in tree.spans if is_retrieval(span)]
    if not retrievals:
        return _inferred_documents(tree)
    # The result of a retriever that wraps others replaces theirs.
    outer = tree.nearest_above(lambda span: span.kind == "RETRIEVER" and bool(span.documents))
    found: dict[str | None, RetrievedDocument] = {}
    for span in retrievals:
        if outer[span]:
            continue
        if span.documents:
            for candidate in span.candidate_documents:
                found.pop(_identity(candidate), None)
        for document in span.documents:
            found.setdefault(_identity(document), document)
    return list(found.values())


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
