"""A daily budget for calls to models, as the catalog and the topology give it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from spanjudge.config.validation import StrictModel


class BudgetSpec(StrictModel):
    """Daily limits on calls to models. A day begins at 00:00 UTC."""

    usd_per_day: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """US dollars. The model needs a known price."""
    tokens_per_day: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    """Input and output tokens together."""
    calls_per_day: Annotated[int, Field(ge=0, lt=2**62)] | None = None
    """Calls to a model."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("needs usd_per_day, tokens_per_day or calls_per_day")
        return self
