"""Every command, with its arguments and help. `cli/app.py` lists which module has which.

A command imports what it needs only when it runs, which keeps `--help` quick. One that is `async`
is run by `cli/execution.py`, and may return an exit status.
"""
