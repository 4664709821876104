# Broadly and Compactly KD: α T² KL(teacher ‖ student) + β MSE(feature maps) + γ CE.
# The student is --student, or else the teacher pruned to half width.
distill:
  temperature: 4
  stages: 1   # raise it to match earlier stages too
  loss:
    kd: 1             # α
    feature_maps: 1   # β
    labels: 1         # γ
