# Prune the teacher, then recover its accuracy by distillation. No other network is downloaded.
# With --max-drop, --latency or --size, the search decides how far to prune.
search:
  candidates: []
# With no budget, the teacher is pruned to these fractions.
shrink:
  resolution: 0.57   # 224 pixels become 128; small inputs stay at 32 or more
  macs: 0.085        # of the teacher's MACs at its original resolution
  parameters: 0.18   # with int8 weights, this makes the file over 20 times smaller
distill:
  loss:
    labels: 0.1
    kd: 0.9
    pooled_features: 5
  extra_views: true
