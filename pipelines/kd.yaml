# Knowledge distillation (Hinton et al., 2015): α T² KL(teacher ‖ student) + (1 − α) CE.
# Name a --student, or the teacher at half width is used.
distill:
  temperature: 4
  loss:
    kd: 0.9       # α
    labels: 0.1   # 1 − α
