"""A judge's default daily budget, and how a budget is described to users."""

from spanjudge.catalog.models import BudgetSpec

_DEFAULT_BUDGET = BudgetSpec(usd_per_day=10, calls_per_day=10_000)
_DEFAULT_UNPRICED_BUDGET = BudgetSpec(tokens_per_day=5_000_000, calls_per_day=10_000)


def default_budget(is_priced: bool) -> BudgetSpec:
    return _DEFAULT_BUDGET if is_priced else _DEFAULT_UNPRICED_BUDGET


def describe_budget(budget: BudgetSpec) -> str:
    usd = budget.usd_per_day or 0
    dollars = "${:,.2f}" if round(usd, 2) == usd else "${:,g}"
    parts = [
        pattern.format(limit).removesuffix(".00")
        for pattern, limit in (
            (dollars, budget.usd_per_day),
            ("{:,} tokens", budget.tokens_per_day),
            ("{:,} calls", budget.calls_per_day),
        )
        if limit is not None
    ]
    return " and ".join(parts) + " a day"
