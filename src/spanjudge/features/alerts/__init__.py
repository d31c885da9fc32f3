"""Alerts: their conditions, and the regular check that fires and resolves them."""
