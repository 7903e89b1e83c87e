apiVersion: 1
providers:
  - name: lakefeed
    type: file
    options: { path: /etc/grafana/dashboards }
