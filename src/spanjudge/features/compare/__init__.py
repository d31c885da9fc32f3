"""Compares two values of a dimension, or two ranges of time, across scores and traffic."""
