"""Searching, reading and exporting stored traces and sessions."""
