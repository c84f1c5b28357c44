# Both stages from scratch, in a run that suits one CPU core.
steps: 1500
inspector_steps: 1000
validations: 1
fusion: {top_k: 5}
noise: {alpha: 0.6}
