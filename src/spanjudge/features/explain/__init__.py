"""Explain says why a span, trace or session has the score that it has, or has none."""
