# promtool test rules alerts.test.yaml
# Each test lists every alert that fires, so it also shows that the others do not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a busy, healthy cluster beside another program that is down
    interval: 1m
    input_series:
      - { series: 'up{job="other", instance="x"}', values: 0x40 }
      - { series: 'up{job="c", instance="a"}', values: 1x40 }
      - { series: 'batchctl_node_info{job="c", instance="a"}', values: 1x40 }
      - { series: 'batchctl_leader{job="c", instance="a"}', values: 1x40 }
      - { series: 'batchctl_leader{job="c", instance="b"}', values: 0x40 }
      - { series: 'batchctl_ready{job="c", instance="a"}', values: 1x40 }
      - { series: 'batchctl_ready{job="c", instance="b"}', values: 1x40 }
      - { series: 'batchctl_nodes{job="c", instance="a", role="worker"}', values: 3x40 }
      - { series: 'batchctl_nodes{job="c", instance="b", role="worker"}', values: 0x40 }
      - { series: 'batchctl_tasks_pending{job="c", instance="a"}', values: 90x40 }
      - { series: 'batchctl_tasks_running{job="c", instance="a"}', values: 12x40 }
      - { series: 'batchctl_tasks_running{job="c", instance="b"}', values: 0x40 }
      - { series: 'batchctl_oldest_job_age_seconds{job="c", instance="a"}', values: 0+60x40 }
      - { series: 'batchctl_jobs_ended_total{job="c", state="succeeded"}', values: 0+1x40 }
      - { series: 'batchctl_jobs_ended_total{job="c", state="failed"}', values: 2x40 }
      - { series: 'batchctl_attempts_total{job="c", outcome="done"}', values: 0+100x40 }
      - { series: 'batchctl_attempts_total{job="c", outcome="failed"}', values: 0+5x40 }
      - { series: 'batchctl_nodes_lost_total{job="c"}', values: 0x20 2x20 }
      - { series: 'batchctl_dropped_messages_total{job="c", instance="a"}', values: 7x40 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 40m, exp_samples: [] }

  - name: no leader, whether the coordinators stand by or are gone
    interval: 1m
    input_series:
      - { series: 'batchctl_leader{job="stuck", instance="a"}', values: 1x4 0x10 }
      - { series: 'batchctl_leader{job="gone", instance="a"}', values: 1x4 stale }
      - { series: 'batchctl_leader{job="failover", instance="a"}', values: 1x4 stale }
      - { series: 'batchctl_leader{job="failover", instance="b"}', values: 0x5 1x10 }
    promql_expr_test:
      - expr: &firing count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="BatchctlNoLeader", job="stuck"}', value: 1 }
          - { labels: '{alertname="BatchctlNoLeader", job="gone"}', value: 1 }

  - name: a standby that is cut off from NATS, and a node that is down
    interval: 1m
    input_series:
      - { series: 'batchctl_leader{job="c", instance="a"}', values: 1x20 }
      - { series: 'batchctl_leader{job="c", instance="b"}', values: 0x20 }
      - { series: 'batchctl_ready{job="c", instance="a"}', values: 1x20 }
      - { series: 'batchctl_ready{job="c", instance="b"}', values: 0x20 }
      - { series: 'up{job="c", instance="w"}', values: 1 0x20 }
      - { series: 'batchctl_node_info{job="c", instance="w"}', values: 1 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BatchctlNoStandby", job="c"}', value: 1 }
          - { labels: '{alertname="BatchctlNodeNotReady", job="c"}', value: 1 }
          - { labels: '{alertname="BatchctlNodeDown", job="c"}', value: 1 }

  - name: no shuffle node
    interval: 1m
    input_series:
      - { series: 'batchctl_leader{job="c", instance="a"}', values: 1x5 }
      - { series: 'batchctl_nodes{job="c", instance="a", role="worker"}', values: 3x5 }
      - { series: 'batchctl_nodes{job="c", instance="a", role="shuffle"}', values: 0x5 }
    alert_rule_test:
      - alertname: BatchctlRoleMissing
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: c, instance: a, role: shuffle }
            exp_annotations: { summary: "There is no shuffle node, so jobs fail." }

  - name: a job that is stuck
    interval: 1m
    input_series:
      - { series: 'batchctl_oldest_job_age_seconds{job="c"}', values: 21000+60x20 }
      - { series: 'batchctl_tasks_pending{job="c"}', values: 5x20 }
      - { series: 'batchctl_tasks_running{job="c"}', values: 0x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="BatchctlJobTooOld", job="c"}', value: 1 }
          - { labels: '{alertname="BatchctlTasksNotStarting", job="c"}', value: 1 }

  - name: a bad night that passes
    interval: 1m
    input_series:
      - { series: 'batchctl_jobs_ended_total{job="c", state="failed"}', values: 0x5 1x60 }
      - { series: 'batchctl_attempts_total{job="c", outcome="done"}', values: 0+20x65 }
      - { series: 'batchctl_attempts_total{job="c", outcome="recomputed"}', values: 0x5 100x60 }
      - { series: 'batchctl_nodes_lost_total{job="c"}', values: 0x5 4x60 }
      - { series: 'batchctl_dropped_messages_total{job="c", instance="a"}', values: 0x5 1x60 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="BatchctlJobFailed", job="c"}', value: 1 }
          - { labels: '{alertname="BatchctlWorkRepeated", job="c"}', value: 1 }
          - { labels: '{alertname="BatchctlNodesLost", job="c"}', value: 1 }
          - { labels: '{alertname="BatchctlMessagesDropped", job="c"}', value: 1 }
      - { expr: *firing, eval_time: 60m, exp_samples: [] }
