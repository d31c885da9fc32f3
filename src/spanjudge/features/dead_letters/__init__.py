"""Lists, reads and replays dead letters: input that arrived but could not be used."""
