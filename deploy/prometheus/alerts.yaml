# The label `job` tells clusters apart. A standby's gauges are 0, so `max` gives the leader's.
groups:
  - name: batchctl
    rules:
      - alert: BatchctlNoLeader
        # The second half is for coordinators that no longer answer at all.
        expr: |
          max by (job) (batchctl_leader) == 0
          or (max by (job) (last_over_time(batchctl_leader[1d])) unless max by (job) (batchctl_leader))
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No coordinator leads, so no job runs. Check the coordinators and NATS.

      - alert: BatchctlNoStandby
        expr: count by (job) (batchctl_leader and on (job, instance) batchctl_ready == 1) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Only one coordinator is ready.

      - alert: BatchctlRoleMissing
        expr: batchctl_nodes == 0 and on (job, instance) batchctl_leader == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: There is no {{ $labels.role }} node, so jobs fail.

      - alert: BatchctlNodeDown
        expr: up == 0 and on (job, instance) last_over_time(batchctl_node_info[1d])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: BatchctlNodeNotReady
        expr: batchctl_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs, but is not in the cluster. See its log."

      - alert: BatchctlJobFailed
        expr: sum by (job) (increase(batchctl_jobs_ended_total{state="failed"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A job failed. See `batchctl jobs`.

      - alert: BatchctlJobTooOld
        # Set this above your longest job.
        expr: max by (job) (batchctl_oldest_job_age_seconds) > 6 * 3600
        labels: { severity: warning }
        annotations:
          summary: A job has been under way for more than six hours.

      - alert: BatchctlTasksNotStarting
        expr: max by (job) (batchctl_tasks_pending) > 0 and max by (job) (batchctl_tasks_running) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Tasks wait and none runs. `batchctl status` says what their job lacks.

      - alert: BatchctlWorkRepeated
        expr: |
          sum by (job) (increase(batchctl_attempts_total{outcome=~"failed|recomputed"}[30m]))
          > 20 + 0.1 * sum by (job) (increase(batchctl_attempts_total[30m]))
        labels: { severity: warning }
        annotations:
          summary: More than a tenth of the attempts fail or make lost work again.

      - alert: BatchctlNodesLost
        expr: sum by (job) (increase(batchctl_nodes_lost_total[30m])) > 3
        labels: { severity: warning }
        annotations:
          summary: More than three nodes were lost in half an hour.

      - alert: BatchctlMessagesDropped
        expr: increase(batchctl_dropped_messages_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops messages. See its log."
