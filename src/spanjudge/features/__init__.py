"""One package for each thing that a user does. Each takes a `Context` and owns its transactions."""
