# Makes the shipped detector from the model of `shipped-base`, in about an hour and a quarter on two CPU cores:
#   istd train --config shipped --init runs/shipped-base/model.safetensors --data datasets --out runs/shipped
# docs/model-card.md says what `datasets` holds.
model_options: {widths: [16, 32, 48, 64, 96]}
freeze_batch_norm: false
range: scene
labels:
  classes: [drone, bird, airplane, helicopter]  # Halmstad's
  skip: [Person, Bicycle, DontCare]  # leaves the frames of HIT-UAV that hold only clutter
  spacing: 20
split: {val_share: 0.0001}  # cuts nothing off a training split, and keeps the listed validation frames out
steps: 11000
inspector_steps: 22000
batch: 16
loss: per_target
validations: 2
keep: last
alignment: {method: none}
fusion: {top_k: 1, select: even}
crops: {fused_share: 0.2, balance: 0.75, size_bias: 0.25, mistakes: all}
augment: {warp: 0.5, sensor: 0.2}
noise: {kind: clutter, attach: mask, alpha: 0.4, weight: 0.5, every: 4}
optimizer: {lr: 0.004, muon_lr: 0.006, weight_decay: 0.02, warmup: 0.02}
compute: {memory_gb: 12}
