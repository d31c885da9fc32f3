"""Readiness finds the traces and sessions that have gone quiet, and queues their runs."""
