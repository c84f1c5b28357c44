# Teaches the shipped detector another kind of target, from some hundreds of labels, in about ten minutes of one core.
init: shipped
steps: 3600
inspector_steps: 2800
validations: 1
keep: last
freeze_batch_norm: false
fusion: {top_k: 0}
noise: {alpha: 0}
optimizer: {lr: 0.007, muon_lr: 0.01}
inspector_options: {doubt_of_size: 0, finder_in_outline: 0.5, drop_parts: false}
