"""Every write of an annotation, with its rollups, triggers and outbox messages."""
