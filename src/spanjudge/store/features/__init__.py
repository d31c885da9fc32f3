"""The SQL of the features, named as their packages are."""
