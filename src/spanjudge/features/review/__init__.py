"""People's labels on a judge's verdicts, and how far each prompt version agrees with them."""
