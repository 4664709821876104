# The default: the fastest model within --max-drop (1 point unless you say), or the most accurate
# within --latency and --size.
search:
  # Tried in this order, and then the teacher. Add your own with search.more_candidates.
  candidates:
    - timm:mobilenetv3_large_100.ra_in1k
    - timm:mobilenetv3_small_100.lamb_in1k
    - timm:mobilenetv4_conv_small.e2400_r224_in1k
distill:
  loss:
    labels: 0.1
    kd: 0.9
    pooled_features: 5
