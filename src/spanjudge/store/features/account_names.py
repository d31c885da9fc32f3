"""The names of the accounts in which experiments and themes book what they spend."""

SHARED_BUDGET_PREFIX = "experiments:"
THEMES = "themes"
OWN_BUDGET_PREFIX = "experiment:"


def account_of_experiment(experiment_id: int) -> str:
    return f"{OWN_BUDGET_PREFIX}{experiment_id}"


def account_of_experiments(project: str | None) -> str:
    """That of the experiments which have no budget of their own."""
    return f"{SHARED_BUDGET_PREFIX}{project or ''}"
