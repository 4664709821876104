format: 1
teacher: /home/user/project/teacher
data: /home/user/project/photos
pretrained: true
seed: 0
device: cpu
labels: true
keep_classes: false
protect: []
shrink:
  resolution: 24.0
  depth: 1.0
  width: 1.0
  macs: 1.0
  parameters: 1.0
  drop: []
  widths:
    '0.0': 8
    1.conv1: 8
    '2.0': 16
    3.conv1: 8
  fold_norms: false
  align: 8
  refit: true
  images: 384
distill:
  steps: 40
  batch: 32
  learning_rate: 0.001
  weight_decay: 0.05
  freeze: 0.0
  augment:
    flip: true
    crop: 0.4
  loss:
    labels: 0.1
    kd: 0.9
    logits: 0.0
    sp: 0.0
    feature_maps: 0.0
    pooled_features: 5.0
  temperature: 4.0
  stages: 1
  layers: {}
  views: 8.0
rounds: []
precision: int8
integer_share: 1.0
qat_steps: 0
calibration_images: 128
input: float
target: cpu
threads: 1
batch: 1
max_drop: 10.0
metric: top1
