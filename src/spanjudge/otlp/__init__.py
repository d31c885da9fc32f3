"""Decodes OTLP trace requests into spans, and packs spans into fragments for storage."""
