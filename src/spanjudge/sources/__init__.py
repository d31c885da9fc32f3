"""Where spans come from: Kafka, OTLP over HTTP and gRPC, and files. Each hands them to intake."""


class SourceStuckError(Exception):
    """Restarting a source within this process has not helped, so the process should be replaced."""
