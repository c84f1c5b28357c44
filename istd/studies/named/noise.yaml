about: What the noise loss does for a network that is trained on one data set.
seeds: [0, 1, 2]
# The noise loss at the paper's strength, and its augmentation: flips alone.
augment: {warp: 0, tone: 0, sensor: 0}
fusion: {top_k: 5, select: paper}
noise: {kind: additive, attach: features, alpha: 0.6, weight: 1, every: 1}
train_on: [each]
arms:
  baseline: {alignment.method: none, fusion.top_k: 0, noise.alpha: 0}
  + noise: {alignment.method: none, fusion.top_k: 0}
