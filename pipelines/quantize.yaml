# Quantize the teacher without pruning or distilling it.
precision: auto   # the best of float32, int8-weights, mixed and int8, as measured on the target
