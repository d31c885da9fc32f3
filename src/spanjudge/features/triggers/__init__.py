"""Triggers make an attachment look at a target again when one of its annotations changes."""
