# For the machines of ../README.md. Give each cluster a job of its own.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: batchctl
    static_configs:
      - targets: ["10.0.0.1:4041", "10.0.0.2:4041"] # coordinators
      - targets: ["10.0.0.1:4042", "10.0.0.2:4042", "10.0.0.3:4042"] # workers
      - targets: ["10.0.0.1:4043", "10.0.0.2:4043", "10.0.0.3:4043"] # shuffle nodes
