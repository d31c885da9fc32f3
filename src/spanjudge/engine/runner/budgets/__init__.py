"""Daily budgets for model calls: reserving, pacing, and catching up on what was left out."""
