# Knowledge distillation (Hinton et al., 2015): α T² KL(teacher ‖ student) + (1 − α) CE.
# The student is --student, or else the teacher pruned to half width.
distill:
  temperature: 4
  loss:
    kd: 0.9       # α
    labels: 0.1   # 1 − α
