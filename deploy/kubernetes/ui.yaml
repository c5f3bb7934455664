apiVersion: apps/v1
kind: Deployment
metadata:
  name: ui
spec:
  selector:
    matchLabels: { app: ui }
  template:
    metadata:
      labels: { app: ui }
    spec:
      containers:
        - name: main
          image: batchctl
          args: [ui, "--listen=0.0.0.0:4040"]
          env:
            - name: PASSWORD
              valueFrom: { secretKeyRef: { name: batchctl, key: BATCHCTL_SUBMITTER_PASSWORD } }
            - { name: NATS_URL, value: "nats://submitter:$(PASSWORD)@nats:4222" }
          ports:
            - { name: http, containerPort: 4040 }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 512Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: ui
spec:
  selector: { app: ui }
  ports:
    - { name: http, port: 4040 }
---
# The UI has no login, so no pod may reach it. `kubectl port-forward` still does.
# To publish it, let in a proxy that asks for a login.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ui
spec:
  podSelector:
    matchLabels: { app: ui }
  policyTypes: [Ingress]
