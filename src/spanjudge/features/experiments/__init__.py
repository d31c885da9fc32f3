"""Prompts and evaluators tried on a dataset, apart from production traffic."""
