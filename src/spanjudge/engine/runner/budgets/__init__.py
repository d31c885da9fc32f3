"""Daily budgets for model calls.

`reservations` sets aside the worst case of each call, by the rules in `admission`, `pacing` and
`timeouts`. `catch_up` later judges what pacing left out.
"""
