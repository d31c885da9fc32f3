"""Means, intervals, trends and worst cases, read from the rollups."""
