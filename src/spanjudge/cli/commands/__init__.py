"""The arguments and help of every command. `cli/app.py` lists which module has which.

A command imports its work from a module of `cli` only when it runs, which keeps `--help` quick.
"""
