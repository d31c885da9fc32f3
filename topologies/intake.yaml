# Stores spans and does nothing else. Run up to one for each partition of the topic.

roles: [intake]
database_url: postgresql://localhost/spanjudge
kafka:
  brokers: localhost:9092
  logs_topic: otlp_logs
http:
  port: 4321 # OTLP/HTTP, probes and metrics
