"""Answers why a score fell: the conditions under which it fails, and the kinds of failure."""
