"""Datasets: examples for experiments, taken from traffic or imported from files."""
