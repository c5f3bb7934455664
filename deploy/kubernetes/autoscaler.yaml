apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: { name: worker }
  # Not 0: a job fails once it has had no worker for `cluster.wait`.
  minReplicaCount: 1
  maxReplicaCount: 20
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Tasks run out between two stages, and for a moment at a failover.
        scaleDown: { stabilizationWindowSeconds: 300 }
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Running tasks count too, or busy workers would go as soon as none is pending.
        query: max(batchctl_tasks_pending{namespace="batchctl"} + batchctl_tasks_running{namespace="batchctl"})
        # Tasks for each worker: its --slots.
        threshold: "4"
        # With no metrics, keep the workers that there are.
        ignoreNullValues: "false"
