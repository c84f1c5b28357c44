about: The paper's seven networks and ours without the remedies, and two of them with.
seeds: [0, 1, 2]
# The noise loss at the paper's strength, and its augmentation: flips alone.
augment: {warp: 0, tone: 0, sensor: 0}
alignment: {method: none}
fusion: {top_k: 0, select: paper}
noise: {kind: additive, attach: features, alpha: 0, weight: 1, every: 1}
crops: {fused_share: 0.25}  # enough for fusion to show
arms:
  SCTransNet: {model: sctransnet}
  SCTransNet + remedies: {model: sctransnet, alignment.method: exact, fusion.top_k: 5, noise.alpha: 0.6}
  ACM: {model: acm}
  ALCNet: {model: alcnet}
  RDIAN: {model: rdian}
  DNA-Net: {model: dnanet}
  ISTDU-Net: {model: istdunet}
  UIU-Net: {model: uiunet}
  compact: {model: compact}
  compact + remedies: {model: compact, alignment.method: exact, fusion.top_k: 5, noise.alpha: 0.6}
