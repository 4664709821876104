# What `edge-compress demo` runs.
time: 150s
max_drop: 1.5
shrink:
  macs: 0.13
distill:
  batch: 64
  learning_rate: 0.003
  views: 2   # each image and its mirror
  loss:
    labels: 0.1
    kd: 0.9
