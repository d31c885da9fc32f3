# Prometheus alert rules. docs/how-to/runbook.md has a section for each, under the alert's name.
# Figures from the database are the same on every replica, so they are joined with max.
groups:
  - name: spanjudge
    rules:
      - alert: SpanjudgeDown
        expr: up{job="spanjudge"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: SpanjudgeDatabaseDown
        expr: spanjudge_database_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot use the database"

      - alert: SpanjudgeObjectStoreFailing
        expr: max(spanjudge_object_store_failing) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The object store cannot be used"

      - alert: SpanjudgeIntakeBehind
        expr: max by (source) (spanjudge_watermark_age_seconds) > 300
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.source }} is {{ $value | humanizeDuration }} behind"

      - alert: SpanjudgeRecordsLost
        # Records are mostly lost during a long stop, and increase() sees no rise across such a gap.
        expr: |
          max by (source) (spanjudge_lost_records_total) > 0
          unless max by (source) (spanjudge_lost_records_total)
            <= max by (source) (max_over_time(spanjudge_lost_records_total[30d] offset 1h))
        labels: {severity: page}
        annotations:
          summary: "Kafka removed records of {{ $labels.source }} unread, {{ $value }} in all"

      - alert: SpanjudgeBacklogOld
        expr: |
          max by (project, attachment) (spanjudge_oldest_open_run_seconds) > 900
          unless max by (project, attachment) (spanjudge_paused) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A run of {{ $labels.project }}/{{ $labels.attachment }} has waited {{ $value | humanizeDuration }}"

      - alert: SpanjudgePaused
        expr: max by (project, attachment) (spanjudge_paused) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.project }}/{{ $labels.attachment }} is paused"

      - alert: SpanjudgeAttemptsFailing
        expr: |
          sum by (project, attachment) (rate(spanjudge_attempts_total{outcome=~"failed|unavailable"}[15m]))
          / sum by (project, attachment) (rate(spanjudge_attempts_total[15m])) > 0.2
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.project }}/{{ $labels.attachment }} fail"

      - alert: SpanjudgeBudgetNearlySpent
        # Pacing spreads a budget over the day, so it is rightly near its end late in the day.
        expr: |
          max by (project, attachment, unit) (spanjudge_spent_today)
          / max by (project, attachment, unit) (spanjudge_budget_per_day) > 0.9
          and on () hour() < 18
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.project }}/{{ $labels.attachment }} has used {{ $value | humanizePercentage }} of today's {{ $labels.unit }}"

      - alert: SpanjudgeDeadLetters
        expr: max(spanjudge_dead_letters) - max(min_over_time(spanjudge_dead_letters[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} new dead letters in the last hour"

      - alert: SpanjudgeNoTraffic
        expr: |
          max by (project) (increase(spanjudge_spans_total{project!~"judge:.*"}[30m])) == 0
          and max by (project) (increase(spanjudge_spans_total[30m] offset 30m)) > 1000
        labels: {severity: ticket}
        annotations:
          summary: "The spans of {{ $labels.project }} have stopped"
