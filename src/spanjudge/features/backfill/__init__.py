"""Judging stored traffic after the fact: backfills, single targets, and retries."""
