"""The stream processors: the Faust agent, and the loops that each role runs."""
