"""The names of the accounts in which experiments and themes book what they spend."""

EXPERIMENTS_PREFIX = "experiments:"
THEMES = "themes"
EXPERIMENT_PREFIX = "experiment:"


def account_of_experiment(experiment_id: int) -> str:
    return f"{EXPERIMENT_PREFIX}{experiment_id}"


def account_of_experiments(project: str | None) -> str:
    """That of the experiments which have no budget of their own."""
    return f"{EXPERIMENTS_PREFIX}{project or ''}"
