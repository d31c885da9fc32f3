"""The REST API, the OTLP route, health probes and metrics, as one ASGI app."""
