# Collector -> Kafka -> spanjudge -> PostgreSQL, on one machine:
#
#   echo "SPANJUDGE_ADMIN_KEY=$(openssl rand -hex 32)" >> .env
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 32)" >> .env
#   echo "OPENAI_API_KEY=sk-..." >> .env    # for LLM judges
#   docker compose up --build
#
# spanjudge gets every variable in .env, such as other providers' keys and webhooks' addresses.
# Send OTLP to 127.0.0.1:4317 (gRPC) or 127.0.0.1:4318 (HTTP). spanjudge is at http://127.0.0.1:8000,
# where feedback goes and the admin key logs you in. The Collector asks for no key, so keep its
# ports on loopback.

name: spanjudge

services:
  # No health check: the image holds no shell and no HTTP client to run one.
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/otelcol/collector.yaml]
    user: "10001:10001"
    environment:
      COLLECTOR_QUEUE_DIR: /var/lib/otelcol/queue
      OTLP_GRPC_ADDRESS: 0.0.0.0:4317
      OTLP_HTTP_ADDRESS: 0.0.0.0:4318
      KAFKA_BROKERS: kafka:9092
      KAFKA_MAX_BATCH_BYTES: 15000000 # The broker below takes 16 MiB.
    volumes:
      - ./topologies/collector.yaml:/etc/otelcol/collector.yaml:ro
      - collector:/var/lib/otelcol
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on:
      create-topics: {condition: service_completed_successfully}
      prepare-queue: {condition: service_completed_successfully}
    restart: unless-stopped

  kafka:
    image: &kafka-image apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: 16777216
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # One node holds the only copy of everything.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      start_period: 60s
    restart: unless-stopped

  create-topics:
    image: *kafka-image
    command:
      - sh
      - -ec
      - >-
        for topic in otlp_spans otlp_logs; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
        --create --if-not-exists --topic "$$topic" --partitions 4
        --config message.timestamp.type=LogAppendTime;
        done
    depends_on:
      kafka: {condition: service_healthy}

  postgres:
    image: &postgres-image postgres:17
    environment:
      POSTGRES_USER: spanjudge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put one in .env, as the top of docker-compose.yml shows}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the temporary server of the first start answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=spanjudge]
      interval: 5s
      start_period: 30s
    restart: unless-stopped

  # A new volume belongs to root, and the Collector's image has no shell to change that.
  prepare-queue:
    image: *postgres-image
    entrypoint: [chown, "10001:10001", /var/lib/otelcol]
    volumes:
      - collector:/var/lib/otelcol

  spanjudge:
    build: .
    command: >-
      spanjudge serve --topology /etc/spanjudge/kafka.yaml
      --config /etc/spanjudge/catalog.yaml --host 0.0.0.0
    env_file:
      - {path: .env, required: false}
    environment:
      OPENAI_API_KEY: # With no value here, it may also come from the shell.
      SPANJUDGE_PUBLIC_URL: ${SPANJUDGE_PUBLIC_URL:-http://127.0.0.1:8000} # For alerts' links.
      SPANJUDGE_ADMIN_KEY: ${SPANJUDGE_ADMIN_KEY:?put one in .env, as the top of docker-compose.yml shows}
      SPANJUDGE_DATABASE_URL: postgresql://spanjudge:${POSTGRES_PASSWORD}@postgres:5432/spanjudge
      SPANJUDGE_KAFKA_BROKERS: kafka:9092
    volumes:
      - ./topologies/kafka.yaml:/etc/spanjudge/kafka.yaml:ro
      - ./examples/catalog.yaml:/etc/spanjudge/catalog.yaml:ro
    ports:
      - 127.0.0.1:8000:4318
    healthcheck:
      test: [CMD, python, -m, spanjudge.probe, /readyz]
      interval: 10s
      start_period: 60s
    depends_on:
      create-topics: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
    stop_grace_period: 30s # Handing back work can take longer than the default of 10 s.
    restart: unless-stopped

volumes:
  collector:
  kafka:
  postgres:
