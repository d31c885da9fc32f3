# For `promtool test rules`. A value stands for a minute, and a check without exp_alerts expects none.
rule_files: [../../../examples/monitoring/alerts.yaml]
tests:
  # A restart is no outage.
  - interval: 1m
    input_series:
      - {series: 'up{job="spanjudge", instance="a"}', values: 1 0 1 0x9}
    alert_rule_test:
      - {alertname: SpanjudgeDown, eval_time: 1m}
      - alertname: SpanjudgeDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, job: spanjudge, instance: a}
            exp_annotations: {summary: "a does not answer"}

  # Each replica speaks for itself.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_database_up{instance="a"}', values: 1 0x9}
      - {series: 'spanjudge_database_up{instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: SpanjudgeDatabaseDown, eval_time: 1m}
      - alertname: SpanjudgeDatabaseDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: page, instance: a}
            exp_annotations: {summary: "a cannot use the database"}

  # A short outage of the object store wakes nobody.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_object_store_failing{instance="a"}', values: 1 1 0 1x9}
    alert_rule_test:
      - {alertname: SpanjudgeObjectStoreFailing, eval_time: 6m}
      - alertname: SpanjudgeObjectStoreFailing
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "The object store cannot be used"}

  # Two replicas make one alert.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_watermark_age_seconds{source="kafka", instance="a"}', values: 0+60x20}
      - {series: 'spanjudge_watermark_age_seconds{source="kafka", instance="b"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: SpanjudgeIntakeBehind, eval_time: 9m}
      - alertname: SpanjudgeIntakeBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: page, source: kafka}
            exp_annotations: {summary: "kafka is 12m 0s behind"}

  # A loss during a long stop is seen, and is told for an hour.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_lost_records_total{source="kafka", instance="a"}', values: 7x99 _x200}
      - {series: 'spanjudge_lost_records_total{source="kafka", instance="b"}', values: _x300 47x100}
      - {series: 'spanjudge_lost_records_total{source="receivers", instance="b"}', values: _x300 0x100}
    alert_rule_test:
      - {alertname: SpanjudgeRecordsLost, eval_time: 90m}
      - alertname: SpanjudgeRecordsLost
        eval_time: 305m
        exp_alerts:
          - exp_labels: {severity: page, source: kafka}
            exp_annotations: {summary: "Kafka removed records of kafka unread, 47 in all"}
      - {alertname: SpanjudgeRecordsLost, eval_time: 365m}

  # A paused attachment has an alert of its own.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_oldest_open_run_seconds{project="shop", attachment="tone"}', values: 1200x30}
      - {series: 'spanjudge_paused{project="shop", attachment="tone"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: SpanjudgeBacklogOld, eval_time: 10m}
      - alertname: SpanjudgeBacklogOld
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, project: shop, attachment: tone}
            exp_annotations: {summary: "A run of shop/tone has waited 20m 0s"}

  # A pause that mends itself wakes nobody.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_paused{project="shop", attachment="tone"}', values: 1 0 1x9}
    alert_rule_test:
      - {alertname: SpanjudgePaused, eval_time: 2m}
      - alertname: SpanjudgePaused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, project: shop, attachment: tone}
            exp_annotations: {summary: "shop/tone is paused"}

  # Attempts add up over replicas.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_attempts_total{project="shop", attachment="tone", outcome="failed", instance="a"}', values: 0+10x40}
      - {series: 'spanjudge_attempts_total{project="shop", attachment="tone", outcome="scored", instance="b"}', values: 0+30x40}
    alert_rule_test:
      - {alertname: SpanjudgeAttemptsFailing, eval_time: 10m}
      - alertname: SpanjudgeAttemptsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket, project: shop, attachment: tone}
            exp_annotations: {summary: "25% of the attempts of shop/tone fail"}

  # Not in the last hours of the day.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_spent_today{project="shop", attachment="tone", unit="usd"}', values: 1x10 9.5x1200}
      - {series: 'spanjudge_budget_per_day{project="shop", attachment="tone", unit="usd"}', values: 10x1210}
    alert_rule_test:
      - {alertname: SpanjudgeBudgetNearlySpent, eval_time: 10m}
      - {alertname: SpanjudgeBudgetNearlySpent, eval_time: 19h}
      - alertname: SpanjudgeBudgetNearlySpent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, project: shop, attachment: tone, unit: usd}
            exp_annotations: {summary: "shop/tone has used 95% of today's usd"}

  # Old ones, and those that expire, are no news.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_dead_letters', values: 9x10 5x10 7x90}
    alert_rule_test:
      - {alertname: SpanjudgeDeadLetters, eval_time: 15m}
      - {alertname: SpanjudgeDeadLetters, eval_time: 100m}
      - alertname: SpanjudgeDeadLetters
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "2 new dead letters in the last hour"}

  # A project that was quiet anyway is left alone.
  - interval: 1m
    input_series:
      - {series: 'spanjudge_spans_total{project="shop"}', values: 0+100x30 3000x60}
      - {series: 'spanjudge_spans_total{project="rare"}', values: 0+1x30 30x60}
    alert_rule_test:
      - {alertname: SpanjudgeNoTraffic, eval_time: 40m}
      - alertname: SpanjudgeNoTraffic
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: ticket, project: shop}
            exp_annotations: {summary: "The spans of shop have stopped"}
