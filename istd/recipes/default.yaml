# The main defaults of `istd train`, to copy and change.
model: slim
steps: 4000
batch: 16
alignment: {method: exact}
fusion: {top_k: 1, select: even}
crops: {size: 96, fused_share: 0.05}
noise: {kind: clutter, attach: mask, alpha: 0.4, weight: 0.5, every: 2}
optimizer: {name: muon, lr: 0.01, muon_lr: 0.015}
