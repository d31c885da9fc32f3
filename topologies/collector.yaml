# The OpenTelemetry Collector in front of spanjudge: OTLP in, Kafka out.
#
#   KAFKA_MAX_BATCH_BYTES=15000000 otelcol-contrib --config topologies/collector.yaml
#
# That carries spans of up to 15 MB, and needs topics with max.message.bytes=16777216, as
# the README creates them. Without the variable, batches fit Kafka's own limit of 1 MB a message,
# and a span may be 900 KB. `spanjudge doctor` says which of the two a topic takes.
#
# It takes ports 4317 and 4318 on loopback, and asks for no key. Feedback goes to spanjudge's port.

extensions:
  file_storage:
    # Each Collector needs a folder of its own, which outlasts it.
    directory: &queue ${env:COLLECTOR_QUEUE_DIR:-collector-queue}
    create_directory: true
    directory_permissions: "0700" # It holds prompts and answers.
    fsync: true # Or a power cut could lose accepted spans, and corrupt the file.
    compaction: # Gives the disk space back after an outage.
      directory: *queue
      on_rebound: true
      cleanup_on_start: true

receivers:
  otlp:
    protocols:
      # A batch of long prompts outgrows the default limits of 4 MiB (gRPC) and 20 MiB (HTTP).
      grpc:
        endpoint: ${env:OTLP_GRPC_ADDRESS:-127.0.0.1:4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:OTLP_HTTP_ADDRESS:-127.0.0.1:4318}
        max_request_body_size: 67108864

processors:
  # Only the events that hold prompts and replies go on. An app's other logs never reach Kafka.
  filter/genai:
    error_mode: silent
    log_conditions:
      - >-
        not IsMatch(
          Concat([log.event_name, log.attributes["event.name"], log.attributes["event_name"]], " "),
          "gen_ai[.]([a-z_]+[.]message|choice|prompt|content[.](prompt|completion)|client[.]inference[.]operation[.]details)"
        )
        and log.body != "claude_code.assistant_response" and log.body != "claude_code.tool_result"

exporters:
  kafka:
    brokers: ${env:KAFKA_BROKERS:-127.0.0.1:9092} # several: [one:9092, two:9092]
    # For brokers that need TLS and a login, uncomment `tls` and one `auth`.
    # tls:
    #   insecure: false
    #   ca_file: ${env:KAFKA_CA_FILE} # Leave it out to trust the system's authorities.
    # auth:
    #   sasl:
    #     mechanism: ${env:KAFKA_MECHANISM:-SCRAM-SHA-512} # or SCRAM-SHA-256, PLAIN
    #     username: ${env:KAFKA_USERNAME}
    #     password: ${env:KAFKA_PASSWORD}
    # auth:
    #   sasl:
    #     mechanism: OAUTHBEARER
    #     oauthbearer_token_source: oauth2client # Add that extension, with your client.
    # auth:
    #   sasl:
    #     mechanism: AWS_MSK_IAM_OAUTHBEARER
    #     aws_msk:
    #       region: ${env:AWS_REGION}
    # Azure Event Hubs drops a connection that is idle for 4 minutes, without telling the client.
    conn_idle_timeout: 3m
    metadata:
      refresh_interval: 3m
    traces:
      topic: ${env:KAFKA_TOPIC:-otlp_spans}
      encoding: ${env:KAFKA_ENCODING:-otlp_proto} # or otlp_json
    logs:
      topic: ${env:KAFKA_LOGS_TOPIC:-otlp_logs}
      encoding: ${env:KAFKA_ENCODING:-otlp_proto}
    producer:
      required_acks: -1 # All replicas: the default loses what a failing leader alone holds.
      compression: ${env:KAFKA_COMPRESSION:-zstd}
      # Checked before compression, and a larger record is dropped, not split. So this stays out
      # of the way, with room for JSON, and the batch's max_size does the limiting.
      max_message_bytes: 67108864
      linger: 0s # The queue below has already batched.
    timeout: 30s
    retry_on_failure:
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0s # For ever: the default drops a batch after five minutes.
    sending_queue:
      # On disk until Kafka has it. When it is full, clients are told to retry.
      storage: file_storage
      sizer: bytes
      queue_size: 1073741824
      # Concurrent senders' records would be joined into one write that the broker may refuse.
      num_consumers: 1
      batch:
        sizer: bytes
        flush_timeout: 200ms
        min_size: 500000
        # Larger requests are split. Keep this under the topic's limit, since a refused message
        # is lost whole. A single span that exceeds it is dropped alone, with an error in the log.
        max_size: ${env:KAFKA_MAX_BATCH_BYTES:-900000}

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [kafka]
    logs:
      receivers: [otlp]
      processors: [filter/genai]
      exporters: [kafka]
