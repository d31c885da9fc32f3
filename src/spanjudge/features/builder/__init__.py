"""The builder: one form that edits a prompt, an evaluator and an attachment together.

The browser holds a `Draft`, and changes only the keys whose fields are edited. Every message about
the draft comes from this package, and so from the same parsers and checks that `apply` uses.
"""
