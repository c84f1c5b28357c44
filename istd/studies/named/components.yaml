about: What each remedy adds to the ones before it, at istd's defaults, and what the paper's fusion does in place of ours.
seeds: [0, 1, 2]
model: compact
augment: {warp: 0, tone: 0, sensor: 0}  # flips alone, as in the paper
arms:
  baseline: {alignment.method: none, fusion.top_k: 0, noise.alpha: 0}
  + CCA: {fusion.top_k: 0, noise.alpha: 0}
  + CCA + fusion: {noise.alpha: 0}
  + CCA + fusion + noise: {}
  + CCA + the paper's fusion: {fusion.select: paper, fusion.top_k: 5, crops.fused_share: 0.25, noise.alpha: 0}
