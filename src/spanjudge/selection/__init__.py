"""Selects the targets that an attachment judges: those in the sample that pass its filter.

>>> from spanjudge.selection import compile_filter, rho
>>> rho("", "4bf92f3577b34da6a3ce929d0e0e4736") < 1
True
>>> slow_call = compile_filter("span_kind == 'llm' and latency_ms > 500", "span")
>>> slow_call.matches({"span_kind": "LLM", "latency_ms": 730.5})
True
"""

from spanjudge.selection.filter import Filter, Mismatch, compile_filter
from spanjudge.selection.sampling import rho
from spanjudge.selection.scope import Annotations, FilterWorkError
from spanjudge.selection.search import SpanSearch, compile_search
from spanjudge.selection.syntax import FilterError

__all__ = [
    "Annotations",
    "Filter",
    "FilterError",
    "FilterWorkError",
    "Mismatch",
    "SpanSearch",
    "compile_filter",
    "compile_search",
    "rho",
]
