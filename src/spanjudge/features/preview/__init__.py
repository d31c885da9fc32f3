"""Preview tries an attachment on stored traffic and estimates its cost. It stores nothing."""
