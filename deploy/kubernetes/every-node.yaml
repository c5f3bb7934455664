# What coordinators, workers and shuffle nodes share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "4041"
    spec:
      containers:
        - name: main
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            # A worker pushes to the shuffle node with the same host.
            - name: BATCHCTL_HOST
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: PASSWORD
              valueFrom: { secretKeyRef: { name: batchctl, key: BATCHCTL_NODE_PASSWORD } }
            - { name: NATS_URL, value: "nats://node:$(PASSWORD)@nats:4222" }
            - { name: BATCHCTL_HTTP, value: "0.0.0.0:4041" }
            - { name: BATCHCTL_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 4041 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
