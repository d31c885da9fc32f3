"""Spans, traces and sessions as targets: their kinds, decisions, selection and payloads."""
