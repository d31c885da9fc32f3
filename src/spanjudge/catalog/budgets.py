"""How much may a judge use in a day when nobody said?"""

from spanjudge.catalog.models import BudgetSpec
from spanjudge.evals import Judge

_PRICED = BudgetSpec(usd_per_day=10, calls_per_day=10_000)
_UNPRICED = BudgetSpec(tokens_per_day=5_000_000, calls_per_day=10_000)


def default_budget(is_priced: bool) -> BudgetSpec:
    return _PRICED if is_priced else _UNPRICED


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


def describe_default_budget(judge: Judge) -> str:
    is_priced = judge.price is not None
    return (
        f"has no budget{'' if is_priced else ' and its model has no known price'}, "
        f"so it gets {describe_budget(default_budget(is_priced))}, with at most "
        f"{judge.max_input_tokens:,} tokens in and {judge.max_output_tokens:,} out for a call."
    )
