"""An application's end users: what one of them did and got, and whose older traces are."""
