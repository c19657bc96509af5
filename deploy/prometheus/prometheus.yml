# The Compose demo's Prometheus.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: spillway
    dns_sd_configs: [{names: [spillway], type: A, port: 8080, refresh_interval: 5s}]
