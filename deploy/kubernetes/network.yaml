# Ray's nodes, of which each scorer is one, call each other on any port. Others get only metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: softsensor
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: softsensor}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: softsensor}
    - ports: [{port: 9464}]
