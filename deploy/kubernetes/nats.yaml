apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  replicas: 3
  serviceName: nats-routes
  # None is healthy until two have met.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: nats }
  template:
    metadata:
      labels: { app: nats }
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: nats }
      containers:
        - name: main
          image: nats:2.10.27-alpine
          command: [nats-server, --config=/etc/batchctl/cluster.conf]
          envFrom:
            - secretRef: { name: batchctl }
          env:
            - name: BATCHCTL_NATS_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: BATCHCTL_NATS_LISTEN, value: "0.0.0.0:4222" }
            - { name: BATCHCTL_NATS_ROUTE_LISTEN, value: "0.0.0.0:6222" }
            - { name: BATCHCTL_NATS_HTTP, value: "0.0.0.0:8222" }
            - { name: BATCHCTL_NATS_STORE, value: /store }
            - name: BATCHCTL_NATS_ROUTES
              value: >-
                [nats://route:$(BATCHCTL_ROUTE_PASSWORD)@nats-0.nats-routes:6222,
                nats://route:$(BATCHCTL_ROUTE_PASSWORD)@nats-1.nats-routes:6222,
                nats://route:$(BATCHCTL_ROUTE_PASSWORD)@nats-2.nats-routes:6222]
            # Otherwise the garbage collector runs after every few shuffle blocks.
            - { name: GOGC, value: "off" }
            - { name: GOMEMLIMIT, value: 1GiB }
          ports:
            - { name: client, containerPort: 4222 }
            - { name: route, containerPort: 6222 }
            - { name: http, containerPort: 8222 }
          # A rollout goes on only once this server's streams have caught up.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: "/healthz?js-server-only=true", port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: "/healthz?js-enabled-only=true", port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: config, mountPath: /etc/batchctl }
            - { name: store, mountPath: /store }
      volumes:
        - { name: config, configMap: { name: nats } }
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  selector: { app: nats }
  ports:
    - { name: client, port: 4222 }
---
apiVersion: v1
kind: Service
metadata:
  name: nats-routes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: nats }
  ports:
    - { name: route, port: 6222 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nats
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: nats }
---
# Other pods reach only the port that asks for a user.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nats
spec:
  podSelector:
    matchLabels: { app: nats }
  ingress:
    - ports: [{ port: 4222 }]
    - from:
        - podSelector:
            matchLabels: { app: nats }
