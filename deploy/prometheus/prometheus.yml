global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts rely on this job's name. List each scorer, so that one that is gone counts as down.
  - job_name: softsensor
    static_configs:
      - targets: ["scorer:9464"]

# To be paged, run Alertmanager with alertmanager.yml and name it here.
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["127.0.0.1:9093"]
