"""The options and help of each command.

A command imports its work, from the module of its name in `cli`, only when it runs. That keeps
`--help` quick.
"""
