"""Dead letters: listing, reading and replaying them."""
