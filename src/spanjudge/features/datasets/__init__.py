"""Examples that are kept for experiments: from traffic, from labels and from files."""
