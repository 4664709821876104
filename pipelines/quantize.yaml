# Quantize the teacher as it is, with no pruning and no training.
precision: auto   # the best of float32, int8-weights, mixed and int8, as measured on the target
