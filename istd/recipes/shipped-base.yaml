# The first of the two runs that make the shipped detector. It takes about an hour and a half on two CPU cores:
#   istd train --config shipped-base --data datasets --out runs/shipped-base
# docs/model-card.md says what `datasets` holds.
init: shipped-0.1
model_options: {widths: [16, 32, 48, 64, 96]}
range: scene
labels:
  classes: [drone, bird, airplane, helicopter]  # Halmstad's
  skip: [Person, Bicycle, DontCare]  # leaves the frames of HIT-UAV that hold only clutter
  spacing: 100
split: {val_share: 0.0001}  # cuts nothing off a training split, and keeps the listed validation frames out
steps: 20000
inspector_steps: 28000
batch: 16
loss: per_target
validations: 2
keep: last
alignment: {method: none}
fusion: {top_k: 1, select: even}
crops: {fused_share: 0.15, balance: 1.0, size_bias: 0.25, mistakes: all}
augment: {sensor: 0.12}
noise: {kind: clutter, attach: mask, alpha: 0.4, weight: 0.5, every: 4}
optimizer: {lr: 0.005, muon_lr: 0.0075, weight_decay: 0.02, warmup: 0.02}
# These were chosen on validation frames, and do not change the weights.
inspector_options:
  least_logit: -3.5
  finder_in_verdict: 0.4
  finder_in_outline: 0.2
  doubt_of_size: 0.8
  drop_parts: true
  verdict_scale: 0.5
  verdict_offset: -0.75
