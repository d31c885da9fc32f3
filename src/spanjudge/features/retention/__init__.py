"""Removing stored data: by its age, or because someone asks to erase it."""
