"""What leaves the outbox: annotations for Kafka, OTLP and Phoenix, and alerts for webhooks."""
