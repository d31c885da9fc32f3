"""Traces, errors, latency, tokens and cost, read from stored traffic with no help from intake."""
