"""The SQL of the engine, one module for each group of tables."""
