"""Annotations that people and apps post or correct."""
