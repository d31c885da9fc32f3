"""Listing and replaying what arrived but could not be used."""
