about: What the remedies do, at istd's defaults, for a detector on a sensor that it has never seen.
seeds: [0, 1, 2]
model: compact
augment: {warp: 0, tone: 0, sensor: 0}  # flips alone, as in the paper
train_on: [all_but_one]
arms:
  baseline: {alignment.method: none, fusion.top_k: 0, noise.alpha: 0}
  + CCA + fusion + noise: {}
