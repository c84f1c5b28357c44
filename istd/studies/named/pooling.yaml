about: Whether pooling data sets beats training on each alone, with and without alignment.
seeds: [0, 1, 2]
# The noise loss at the paper's strength, and its augmentation: flips alone.
augment: {warp: 0, tone: 0, sensor: 0}
fusion: {top_k: 5, select: paper}
noise: {kind: additive, attach: features, alpha: 0.6, weight: 1, every: 1}
train_on: [each, all]
arms:
  baseline: {alignment.method: none, fusion.top_k: 0, noise.alpha: 0}
  + CCA: {fusion.top_k: 0, noise.alpha: 0}
