apiVersion: apps/v1
kind: Deployment
metadata:
  name: coordinator
spec:
  # One leads, and the other stands by.
  replicas: 2
  selector:
    matchLabels: { app: coordinator }
  template:
    metadata:
      labels: { app: coordinator }
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: coordinator }
      containers:
        - name: main
          image: batchctl
          args: [coordinator, --name=$(POD_NAME), --replicas=3]
          envFrom:
            - secretRef: { name: batchctl-s3, optional: true }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: coordinator }
