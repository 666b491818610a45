# Needs the KubeRay operator, 1.1 or later.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: softsensor-ray
  annotations:
    # KubeRay's own `ray start` contacts outside addresses, and its probes need Ray's dashboard.
    ray.io/overwrite-container-cmd: "true"
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      metadata:
        labels: {app.kubernetes.io/part-of: softsensor}
      spec:
        automountServiceAccountToken: false
        securityContext: &pod-security
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            image: &image registry.example.com/softsensor:0.1.0
            command: [python, -m, softsensor.cluster.node, --host, $(POD_IP), --port, "6379", --cpus, "0"]
            env:
              - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              - &token
                name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: softsensor, key: RAY_AUTH_TOKEN}}
            ports: [{name: gcs-server, containerPort: 6379}]
            readinessProbe: {tcpSocket: {port: 6379}}
            livenessProbe: {tcpSocket: {port: 6379}, initialDelaySeconds: 60}
            resources:
              requests: {cpu: 500m, memory: 2Gi}
              limits: {memory: 2Gi}
            securityContext: &container-security
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
            volumeMounts: &mounts [{name: tmp, mountPath: /tmp}]  # KubeRay adds /dev/shm
        volumes: &volumes [{name: tmp, emptyDir: {}}]
  workerGroupSpecs:
    - groupName: evaluators
      replicas: 2
      minReplicas: 1
      maxReplicas: 16
      rayStartParams: {}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: softsensor}
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: worker
              image: *image
              command: [python, -m, softsensor.cluster.node, --address, "softsensor-ray-head-svc:6379", --cpus, "2"]
              env: [*token]
              # A worker exits when it fails or loses its head. These only keep KubeRay's probes out.
              readinessProbe: {exec: {command: ["true"]}}
              livenessProbe: {exec: {command: ["true"]}, timeoutSeconds: 10}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext: *container-security
              volumeMounts: *mounts
          volumes: *volumes
