# Similarity-preserving distillation (Tung and Mori, 2019): CE + γ ‖G_teacher − G_student‖² / b².
# The student is --student, or else the teacher pruned to half width.
distill:
  stages: 1   # the last convolutional stage
  loss:
    labels: 1
    sp: 3000   # γ
