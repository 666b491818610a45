# Scorers with disjoint sensors. Each pod takes those listed under its name in the ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: softsensor
data:
  softsensor-0: silicon
  softsensor-1: sulphur
  softsensor.yaml: |
    kafka:
      brokers: ["kafka.example.com:9093"]
      client:
        security_protocol: SASL_SSL
        sasl_mechanism: SCRAM-SHA-512
        sasl_plain_username: softsensor
        sasl_plain_password: ${KAFKA_PASSWORD}
    state: /var/lib/softsensor/state
    metrics: 0.0.0.0:9464
    ray: softsensor-ray-head-svc:6379
    # To start from an export, mount it and name it as `history`. Without one, a sensor trains
    # on what the topics hold, as soon as that is enough.
    sensors:
      silicon:
        target: silicon
        inputs: [blast_temp, coal_rate, blast_flow]
        topics: {readings: plant.readings, labs: plant.labs, estimates: plant.estimates}
      sulphur:
        target: sulphur
        inputs: [blast_temp, coal_rate]
        topics: {readings: plant.readings, labs: plant.labs, estimates: plant.estimates}
---
# Names each pod for Prometheus, as softsensor-0.softsensor:9464, whether it is ready or not.
apiVersion: v1
kind: Service
metadata:
  name: softsensor
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: softsensor}
  ports: [{name: metrics, port: 9464}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: softsensor
spec:
  replicas: 2
  serviceName: softsensor
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: softsensor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: softsensor, app.kubernetes.io/part-of: softsensor}
    spec:
      automountServiceAccountToken: false
      shareProcessNamespace: true  # the pause container then reaps orphaned Ray processes
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch  # or each start would open the state to the group
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scorer
          image: registry.example.com/softsensor:0.1.0
          command:
            - sh
            - -c
            - >
              sensors=$(cat "/etc/softsensor/$POD_NAME") &&
              exec softsensor serve /etc/softsensor/softsensor.yaml --sensors "$sensors"
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          envFrom: [{secretRef: {name: softsensor}}]  # RAY_AUTH_TOKEN and KAFKA_PASSWORD
          ports: [{name: metrics, containerPort: 9464}]
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/softsensor, readOnly: true}
            - {name: state, mountPath: /var/lib/softsensor}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: config, configMap: {name: softsensor}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 512Mi}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]  # SQLite needs a block volume, not a network share
        resources:
          requests: {storage: 10Gi}
