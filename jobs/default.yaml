# The main defaults of `istd train`, to copy and change: about 15 minutes on 2 CPU cores.
model: compact
steps: 2500
batch: 16
alignment: {method: exact}
fusion: {top_k: 5, candidates: 64}
crops: {size: 128, fused_share: 0.25}
noise: {alpha: 0.6, weight: 0.1, every: 4}
optimizer: {name: muon, lr: 0.005, muon_lr: 0.015}
