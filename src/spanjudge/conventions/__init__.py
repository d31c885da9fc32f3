"""Reads what a span recorded, whichever instrumentation library wrote it.

To add a convention, subclass `Convention` in a file of its own and list it in `registry.py`.
"""

from spanjudge.conventions.convention import Convention
from spanjudge.conventions.dimensions import dimensions_of_span, dimensions_of_trace, user_named_by
from spanjudge.conventions.normalized import NormalizedSpan
from spanjudge.conventions.parsing.dialogue import text_arguments
from spanjudge.conventions.parsing.documents import RetrievedDocument, documents_in, holds_documents
from spanjudge.conventions.parsing.messages import (
    ChatMessage,
    ToolDefinition,
    answer_through,
    calls_in,
)
from spanjudge.conventions.parsing.parts import ToolCall
from spanjudge.conventions.parsing.usage import TokenUsage, total_usage
from spanjudge.conventions.parsing.values import as_text, parsed, sum_known
from spanjudge.conventions.sessions import session_id_of

__all__ = [
    "ChatMessage",
    "Convention",
    "NormalizedSpan",
    "RetrievedDocument",
    "TokenUsage",
    "ToolCall",
    "ToolDefinition",
    "answer_through",
    "as_text",
    "calls_in",
    "dimensions_of_span",
    "dimensions_of_trace",
    "documents_in",
    "holds_documents",
    "parsed",
    "session_id_of",
    "sum_known",
    "text_arguments",
    "total_usage",
    "user_named_by",
]
