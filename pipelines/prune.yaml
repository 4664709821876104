# Cut the student out of the teacher, then win its accuracy back. Nothing is downloaded.
# With --max-drop, --latency or --size, the search finds the cut.
search:
  candidates: []
# With no budget, this is the cut.
shrink:
  resolution: 0.57   # 224 pixels become 128; small inputs stay at 32 or more
  macs: 0.085        # of the teacher's, at its own resolution
  parameters: 0.18   # with int8 weights, a file over 20 times smaller
distill:
  loss:
    labels: 0.1
    kd: 0.9
    pooled_features: 5
