# Scrape every node, as a user with the tag monitoring. docs/monitoring.md describes the metrics.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: leveret
    basic_auth:
      username: prometheus
      password_file: leveret-password
    static_configs:
      - targets: ["node1:15672", "node2:15672", "node3:15672"]
