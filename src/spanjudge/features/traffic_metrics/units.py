"""The unit of each traffic figure, and how pages, commands and alerts write an amount of it."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

Unit = Literal["share", "number", "ms", "tokens", "usd"]

UNITS: Mapping[str, Unit] = {
    "traces": "number",
    "error_rate": "share",
    "latency_p50_ms": "ms",
    "latency_p95_ms": "ms",
    "tokens": "tokens",
    "tokens_per_trace": "tokens",
    "cost": "usd",
    "cost_per_trace": "usd",
}


def amount_text(value: float, unit: Unit) -> str:
    if unit == "ms" and abs(round(value)) >= 1000:
        return f"{_rounded(value / 1000)} s"
    if unit == "share":
        return f"{_rounded(value * 100)}%"
    text = _rounded(abs(value))
    return "-" * (value < 0) + {"ms": f"{text} ms", "usd": f"${text}"}.get(unit, text)


def _rounded(value: float) -> str:
    if 100 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{Decimal(f'{value:.3g}'):f}" if 1e-9 <= abs(value) < 100 else f"{value:.3g}"
