# One on each machine that may have workers.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: shuffle
spec:
  selector:
    matchLabels: { app: shuffle }
  template:
    metadata:
      labels: { app: shuffle }
    spec:
      nodeSelector: { batchctl/compute: "true" }
      terminationGracePeriodSeconds: 120
      containers:
        - name: main
          image: batchctl
          args:
            - shuffle
            - --name=$(POD_NAME)
            - --memory=2GiB
            - --dir=/scratch
            - --disk=40GiB
            - --drain-timeout=100s
          resources:
            requests: { cpu: 500m, memory: 3Gi, ephemeral-storage: 45Gi }
            limits: { memory: 3Gi }
          volumeMounts:
            - { name: scratch, mountPath: /scratch }
      volumes:
        - { name: scratch, emptyDir: {} }
