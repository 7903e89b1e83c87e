# Set the image, the addresses and the streams, then `kubectl apply -f` this file. See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lakefeed
data:
  lakefeed.toml: |
    name = "orders"
    kafka.brokers = "${KAFKA_BROKERS}"
    lake.url = "${LAKE_URL}"
    metrics.listen = "${METRICS_LISTEN}"

    [[stream]]
    topics = ["shop.public.*"]
    input = "debezium"
---
# Members keep nothing of their own, so they need no stable names or volumes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lakefeed
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: lakefeed }
  template:
    metadata:
      labels: { app.kubernetes.io/name: lakefeed }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: lakefeed
          image: registry.example.com/lakefeed:0.1.0
          args: [run, -c, /etc/lakefeed/lakefeed.toml, --log-format, json]
          env:
            - { name: KAFKA_BROKERS, value: "kafka:9092" }
            - { name: LAKE_URL, value: "hdfs://namenode:8020/lake" }
            - { name: METRICS_LISTEN, value: "0.0.0.0:9464" }
          envFrom:
            - secretRef: { name: lakefeed, optional: true }
          ports:
            - { name: metrics, containerPort: 9464 }
          # An outage or a paused topic makes a member unready, and does not restart it.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/lakefeed, readOnly: true }
            - { name: spill, mountPath: /tmp }
      volumes:
        - { name: settings, configMap: { name: lakefeed } }
        - { name: spill, emptyDir: {} }
