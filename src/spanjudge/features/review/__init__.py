"""Human labels for a judge's verdicts, and each prompt version's agreement with them."""
