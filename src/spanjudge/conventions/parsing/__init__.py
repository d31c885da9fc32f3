"""Parsers for the values inside attributes, which all conventions share."""
