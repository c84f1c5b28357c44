about: Whether the data remedies carry over to another network.
seeds: [0, 1, 2]
# The noise loss at the paper's strength, and its augmentation: flips alone.
augment: {warp: 0, tone: 0, sensor: 0}
fusion: {top_k: 5, select: paper}
noise: {kind: additive, attach: features, alpha: 0.6, weight: 1, every: 1}
model: istdunet
crops: {fused_share: 0.25}  # enough for fusion to show
arms:
  baseline: {alignment.method: none, fusion.top_k: 0, noise.alpha: 0}
  + CCA + fusion: {noise.alpha: 0}
