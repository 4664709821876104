# The default recipe. It searches for the fastest model within --max-drop (1 point by default), or
# for the most accurate one within --latency and --size. The result is usually made from one of the
# pretrained networks below. To keep the teacher's architecture, use the recipe `prune`.
search:
  # These compete with the teacher itself. Add your own with search.more_candidates.
  candidates:
    - timm:mobilenetv4_conv_small.e2400_r224_in1k
    - timm:efficientnet_lite0.ra_in1k
    - timm:mobilenetv3_large_100.ra_in1k
    - timm:mobilenetv3_small_100.lamb_in1k
distill:
  loss:
    labels: 0.1
    kd: 0.9
    pooled_features: 5
  extra_views: true
