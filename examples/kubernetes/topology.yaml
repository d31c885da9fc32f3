# The topology of every role. Pods read it as they start, so restart them after a change.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spanjudge-topology
data:
  topology.yaml: |
    # Off loopback, callers need a key, and no pod starts without one. The Secret has the first.
    http: {host: 0.0.0.0, port: 4318}
    # public_url: https://spanjudge.example.com # The address of your Ingress.
    kafka:
      brokers: kafka.example.com:9092
      logs_topic: otlp_logs
      # With SPANJUDGE_KAFKA_USERNAME and SPANJUDGE_KAFKA_PASSWORD in the Secret:
      # sasl: {mechanism: SCRAM-SHA-512}
    logs: {format: json}
