"""Intake stores delivered spans by trace, and queues runs for the spans that need not wait."""
