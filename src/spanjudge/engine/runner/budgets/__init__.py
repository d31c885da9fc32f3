"""Daily budgets for model calls.

A `meter` asks its account to reserve the worst case of each call, and the account decides by the
rules in `admission`, `pacing` and `timeouts`. `catch_up` later judges what pacing left out.
"""
