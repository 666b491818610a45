apiVersion: 1
providers:
  - name: softsensor
    type: file
    options:
      path: /etc/grafana/dashboards
