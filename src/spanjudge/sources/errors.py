"""The error with which a source gives up."""


class SourceStuckError(Exception):
    """Restarting a source within this process has not helped, so the process should be replaced."""
