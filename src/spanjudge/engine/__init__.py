"""The way of a span: intake stores it, readiness waits for quiet, and the runner judges it.

The stages share nothing but the database, and know of no feature.
`docs/explanation/architecture.md` follows one span through them.
"""
