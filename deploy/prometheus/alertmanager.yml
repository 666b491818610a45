# An example: critical alerts page whoever is on call, and the others go to the engineers by mail.
# Replace everything at example.com.
global:
  smtp_smarthost: mail.example.com:587
  smtp_from: softsensor@example.com

route:
  receiver: engineers
  group_by: [alertname, sensor]
  repeat_interval: 24h
  routes:
    - matchers: [severity="critical"]
      receiver: on-call
      repeat_interval: 1h

receivers:
  - name: on-call
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/pagerduty-key
        description: "{{ (index .Alerts 0).Annotations.summary }}"
        links:
          - text: What to do
            href: "https://git.example.com/softsensor/blob/main/{{ .CommonAnnotations.runbook_url }}"

  - name: engineers
    email_configs:
      - to: process-engineers@example.com
        send_resolved: true
        html: ""
        text: |
          {{ range .Alerts }}{{ .Annotations.summary }}
          {{ end }}
          What to do: https://git.example.com/softsensor/blob/main/{{ .CommonAnnotations.runbook_url }}

inhibit_rules:
  # One page for one cause.
  - source_matchers: [alertname="SoftSensorBrokerDown"]
    target_matchers: [alertname=~"SoftSensor(StreamSilent|SilentInStop|LagGrowing)"]
    equal: [instance]
