"""An application's users: the profile of one, and finding the users of older traces."""
