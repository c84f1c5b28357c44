# A trial in under a minute of one CPU core, for `istd sweep` and `istd ablate`.
model_options: {widths: [16, 24, 32, 48], depths: [1, 1, 1]}
steps: 1000
batch: 8
validations: 1
crops: {size: 64}
optimizer: {lr: 0.02, muon_lr: 0.03}
