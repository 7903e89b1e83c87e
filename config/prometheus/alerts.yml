# Scrape each pipeline as one job whose name starts with "lakefeed". Each alert has an entry in docs/runbook.md.
# The windows suit a `roll.age` of up to 10 minutes: lengthen them if yours is longer.
groups:
  - name: lakefeed
    rules:
      # Without `instance`, a partition's history survives its move to another member.
      - record: partition:lakefeed_committed_offset:max
        expr: max by (job, topic, partition) (lakefeed_committed_offset)
      - record: partition:lakefeed_lag_messages:max
        expr: max by (job, topic, partition) (lakefeed_lag_messages)

      - alert: LakefeedDown
        expr: max by (job) (up{job=~"lakefeed.*"}) == 0 or absent(up{job=~"lakefeed.*"})
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No member of {{ or $labels.job "lakefeed" }} is running
          runbook: docs/runbook.md#lakefeeddown

      - alert: LakefeedMemberDown
        expr: up{job=~"lakefeed.*"} == 0 and on (job) up == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Member {{ $labels.instance }} is down
          runbook: docs/runbook.md#lakefeedmemberdown

      # A message that was waiting at the start of the window is still waiting, and nothing before it has landed.
      # The age of the last commit would not do: it also grows on an idle topic.
      - alert: LakefeedCommitsStalled
        expr: |
          sum by (job, topic) (
            partition:lakefeed_lag_messages:max
            and partition:lakefeed_lag_messages:max offset 15m > 0
            and partition:lakefeed_committed_offset:max == partition:lakefeed_committed_offset:max offset 15m
          )
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Topic {{ $labels.topic }} has messages waiting and is not being committed
          runbook: docs/runbook.md#lakefeedcommitsstalled

      # Commits go on, but have not reached where the partition ended half an hour ago, and the lag has grown since.
      - alert: LakefeedFallingBehind
        expr: |
          sum by (job, topic) (
            partition:lakefeed_lag_messages:max > partition:lakefeed_lag_messages:max offset 30m
            and partition:lakefeed_committed_offset:max - partition:lakefeed_committed_offset:max offset 30m
              < partition:lakefeed_lag_messages:max offset 30m
            and partition:lakefeed_committed_offset:max > partition:lakefeed_committed_offset:max offset 15m
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Topic {{ $labels.topic }} is written faster than it is landed
          runbook: docs/runbook.md#lakefeedfallingbehind

      - alert: LakefeedTopicPaused
        expr: max by (job, topic, cause) (lakefeed_paused) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Topic {{ $labels.topic }} is paused ({{ $labels.cause }}) until someone acts
          runbook: docs/runbook.md#lakefeedtopicpaused

      - alert: LakefeedWaiting
        expr: max by (job, cause) (lakefeed_waiting) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} is waiting for a service ({{ $labels.cause }})"
          runbook: docs/runbook.md#lakefeedwaiting

      - alert: LakefeedCatalogBehind
        expr: max by (job) (lakefeed_metastore_behind) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} cannot update the Hive metastore"
          runbook: docs/runbook.md#lakefeedcatalogbehind

      - alert: LakefeedDeadLetters
        expr: sum by (job, topic) (increase(lakefeed_dead_letters_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Messages of topic {{ $labels.topic }} were rejected
          runbook: docs/runbook.md#lakefeeddeadletters

      - alert: LakefeedGroupUnstable
        expr: |
          max by (job) (increase(lakefeed_rebalances_total[15m])) > 20
          or max by (job) (increase(lakefeed_commits_total{outcome="stale"}[15m])) > 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The members of {{ $labels.job }} keep taking partitions from each other
          runbook: docs/runbook.md#lakefeedgroupunstable
