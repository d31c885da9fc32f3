"""Daily budgets for model calls.

A `meter` has the worst case of each call set aside by `reservations`, which decides by the rules
in `admission`, `pacing` and `timeouts`. `catch_up` later judges what pacing left out.
"""
