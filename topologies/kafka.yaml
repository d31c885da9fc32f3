# Collector -> Kafka -> spanjudge -> PostgreSQL, with every role in each process.
# To scale out, start more of them: they share the topic's partitions and the queue of runs.
#
#   export SPANJUDGE_DATABASE_URL=postgresql://user:password@host/spanjudge
#   export SPANJUDGE_KAFKA_BROKERS=host:9092
#   spanjudge serve --topology topologies/kafka.yaml --config examples/catalog.yaml --port 8000
#
# A Collector on the same machine takes the default port, 4318.
# With --host on any address but loopback it asks for keys. SPANJUDGE_ADMIN_KEY gives it the first.

database_url: postgresql://localhost/spanjudge
kafka:
  brokers: localhost:9092
  topic: otlp_spans
  logs_topic: otlp_logs # for instrumentors that send prompts and replies as logs
  group: spanjudge
  # sasl: # with SPANJUDGE_KAFKA_USERNAME and SPANJUDGE_KAFKA_PASSWORD
  #   mechanism: SCRAM-SHA-512 # docs/how-to/kafka.md also shows OAUTHBEARER and AWS_MSK_IAM
  # tls:
  #   ca_file: /etc/kafka/ca.pem
