"""What the engine and every feature run on: the context, loops, batching and leased work."""
