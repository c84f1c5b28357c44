# The recipe of arXiv 2504.16487, for a GPU. The paper gives no K; 5 is its authors' script's.
model: sctransnet
epochs: 1000
batch: 8
loss: bce
validations: 50
alignment: {method: paper}
fusion: {top_k: 5, select: paper, patch: 63}
crops:
  size: 256
  fused_share: 0.83  # five fused samples to each original
  target_share: 0.5
  decoy_share: 0
  balance: 0
  size_bias: 0
augment: {warp: 0, tone: 0, sensor: 0}
noise: {kind: additive, attach: features, alpha: 0.6, weight: 1, every: 1}
optimizer:
  name: adam
  lr: 1.0e-3
  weight_decay: 0
  warmup: 0.01  # 10 epochs
  floor: 0.01  # 1e-5
  clip: 0
  average: 0
