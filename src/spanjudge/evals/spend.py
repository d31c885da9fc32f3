"""The cost of a judge's calls, and the Meter protocol through which a budget can refuse one."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Spend:
    """`Spend()` is no spend. `usd` is None, not zero, when the model's price is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.usd is None or other.usd is None else self.usd + other.usd,
        )


class Meter(Protocol):
    """Called before and after every request to a provider, fallbacks and repairs included."""

    async def reserve(self, worst: Spend) -> None:
        """Awaited before the request waits for a concurrency slot. An error reaches the caller."""

    async def confirm(self) -> None:
        """Awaited once the request has a slot. It may still raise to prevent the request."""

    def settle(self, worst: Spend, actual: Spend) -> None:
        """Called once for each `reserve` that returned.

        `actual` is the reported usage; `worst` if the request may have been billed but reported
        none; and `Spend()` if the provider refused it or was never reached.
        """
