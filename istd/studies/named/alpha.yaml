about: How strong the noise should be, without alignment or fusion.
seeds: [0, 1, 2]
# The noise loss at the paper's strength, and its augmentation: flips alone.
augment: {warp: 0, tone: 0, sensor: 0}
alignment: {method: none}
fusion: {top_k: 0, select: paper}
noise: {kind: additive, attach: features, weight: 1, every: 1}
space:
  noise.alpha: [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]
