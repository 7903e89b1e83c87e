# promtool test rules config/prometheus/alerts.test.yml
# `firing` lists every alert, so a case also shows that the others stay silent.
rule_files: [alerts.yml]

tests:
  - name: an idle topic stays silent, also when a message ends hours of quiet
    interval: 1m
    input_series:
      - &up { series: 'up{job="lakefeed", instance="a"}', values: 1x200 }
      - { series: &committed 'lakefeed_committed_offset{job="lakefeed", instance="a", topic="t", partition="0"}', values: 7x125 8x20 }
      - { series: &lag 'lakefeed_lag_messages{job="lakefeed", instance="a", topic="t", partition="0"}', values: 0x120 1x4 0x20 }
    promql_expr_test:
      - &silent { expr: 'count_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 145m, exp_samples: [] }

  - name: a busy topic stays silent, though it always has some lag
    interval: 1m
    input_series:
      - *up
      - { series: *committed, values: 0x9 1000x9 2000x9 3000x9 4000x9 5000x9 6000x9 7000x9 }
      - { series: *lag, values: 9+100x9 19+100x9 29+100x9 39+100x9 49+100x9 59+100x9 69+100x9 79+100x9 }
    promql_expr_test: [*silent]

  - name: a backlog that shrinks stays silent
    interval: 1m
    input_series:
      - *up
      - { series: *committed, values: 0+1000x145 }
      - { series: *lag, values: 900000-500x145 }
    promql_expr_test: [*silent]

  - name: a paused topic fires, even with no lag
    interval: 1m
    input_series:
      - *up
      - { series: *lag, values: 0x10 }
      - { series: 'lakefeed_paused{job="lakefeed", instance="a", topic="t", cause="retention"}', values: 1x5 stale }
    alert_rule_test:
      - alertname: LakefeedTopicPaused
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: lakefeed, topic: t, cause: retention, severity: critical }
            exp_annotations:
              summary: Topic t is paused (retention) until someone acts
              runbook: docs/runbook.md#lakefeedtopicpaused
      - { alertname: LakefeedTopicPaused, eval_time: 7m, exp_alerts: [] }

  - name: one stuck partition fires, while another moves and it changes hands
    interval: 1m
    input_series:
      - *up
      - { series: *committed, values: 7x9 stale }
      - { series: *lag, values: 1+1x9 stale }
      - { series: 'lakefeed_committed_offset{job="lakefeed", instance="b", topic="t", partition="0"}', values: _x10 7x40 }
      - { series: 'lakefeed_lag_messages{job="lakefeed", instance="b", topic="t", partition="0"}', values: _x10 11+1x40 }
      - { series: 'lakefeed_committed_offset{job="lakefeed", instance="a", topic="t", partition="1"}', values: 0+10x50 }
      - { series: 'lakefeed_lag_messages{job="lakefeed", instance="a", topic="t", partition="1"}', values: 5x50 }
    promql_expr_test:
      - { expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 16m, exp_samples: &stalled [{ labels: '{alertname="LakefeedCommitsStalled"}', value: 1 }] }
      - { expr: *firing, eval_time: 50m, exp_samples: *stalled }

  - name: a backlog that grows fires
    interval: 1m
    input_series:
      - *up
      - { series: *committed, values: 0+100x100 }
      - { series: *lag, values: 0+200x100 }
    promql_expr_test:
      - { expr: *firing, eval_time: 40m, exp_samples: [] }
      - { expr: *firing, eval_time: 60m, exp_samples: [{ labels: '{alertname="LakefeedFallingBehind"}', value: 1 }] }

  - name: one member down is a warning, and all of them an emergency
    interval: 1m
    input_series:
      - { series: 'up{job="lakefeed", instance="a"}', values: 0x30 }
      - { series: 'up{job="lakefeed", instance="b"}', values: 1x20 0x9 }
      - { series: 'up{job="lakefeed-erp", instance="c"}', values: 1x30 }
      - { series: 'up{job="node", instance="d"}', values: 0x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LakefeedMemberDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 25m, exp_samples: [{ labels: '{alertname="LakefeedDown"}', value: 1 }] }

  - name: members that vanish from service discovery fire
    interval: 1m
    input_series:
      - { series: 'up{job="lakefeed", instance="a"}', values: 1x5 stale }
    alert_rule_test:
      - alertname: LakefeedDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No member of lakefeed is running, runbook: docs/runbook.md#lakefeeddown }

  - name: a long outage fires, and the metastore is given longer
    interval: 1m
    input_series:
      - *up
      - { series: 'lakefeed_waiting{job="lakefeed", instance="a", topic="t", cause="lake"}', values: 1x9 stale }
      - { series: 'lakefeed_metastore_behind{job="lakefeed", instance="a"}', values: 1x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 6m, exp_samples: [{ labels: '{alertname="LakefeedWaiting"}', value: 1 }] }
      - { expr: *firing, eval_time: 16m, exp_samples: [{ labels: '{alertname="LakefeedCatalogBehind"}', value: 1 }] }

  - name: a single dead letter fires for a while, and a restart does not
    interval: 1m
    input_series:
      - *up
      - { series: 'lakefeed_dead_letters_total{job="lakefeed", instance="a", topic="t"}', values: 0x5 1x30 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 7m, exp_samples: [{ labels: '{alertname="LakefeedDeadLetters"}', value: 1 }] }
      - { expr: *firing, eval_time: 40m, exp_samples: [] }

  - name: endless rebalances or lost commits fire, and a rolling restart does not
    interval: 1m
    input_series:
      - *up
      - { series: 'lakefeed_rebalances_total{job="lakefeed", instance="a"}', values: 0+2x40 }
      - { series: 'lakefeed_commits_total{job="lakefeed-erp", instance="b", topic="t", outcome="stale"}', values: 0+1x40 }
      - { series: 'lakefeed_rebalances_total{job="lakefeed-crm", instance="c"}', values: 0+6x5 30x35 }
    promql_expr_test:
      - expr: count by (alertname, job) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="LakefeedGroupUnstable", job="lakefeed"}', value: 1 }
          - { labels: '{alertname="LakefeedGroupUnstable", job="lakefeed-erp"}', value: 1 }
