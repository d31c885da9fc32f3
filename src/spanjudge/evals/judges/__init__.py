"""LLM judges. A judge is a prompt, a model at a provider, and labels to choose from."""
