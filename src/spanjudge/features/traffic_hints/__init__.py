"""Hints that take a look at stored spans: content that is not recorded, and keys that are not."""
