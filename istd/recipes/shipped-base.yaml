# The run between the first release's detector and the shipped one. shipped.yaml has the commands.
init: shipped-0.1
range: scene
labels:
  classes: [drone, bird, airplane, helicopter]  # Halmstad's
  skip: [Person, Bicycle, DontCare]  # leaves the frames of HIT-UAV that hold only clutter
  spacing: 100
steps: 22000
inspector_steps: 10000
batch: 16
loss: per_target
validations: 4
freeze_batch_norm: false
alignment: {method: none}
fusion: {top_k: 1, select: even}
crops: {fused_share: 0.15, balance: 0.8, size_bias: 0.15}
augment: {sensor: 0.2}
noise: {kind: additive, attach: features, alpha: 0.6, weight: 0.1, every: 16}
optimizer: {lr: 0.006, muon_lr: 0.009, weight_decay: 0.02, warmup: 0.02}
