"""The runner leases runs, evaluates their targets, and records the outcomes."""
