# For docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: lakefeed
    # The name has an address for each replica.
    dns_sd_configs:
      - { names: [lakefeed], type: A, port: 9464, refresh_interval: 5s }
