name: embed
command: [.venv/bin/python, serve.py]
health: /health
resources:
  cpu: 0.5
  memory: 512Mi
scaling:
  min: 1
  max: 4
  # Short enough to watch. The defaults are 15s and 5m.
  utilization: {cpu: 60, interval: 2s, window: 20s}
