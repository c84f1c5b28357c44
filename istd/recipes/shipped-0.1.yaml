# Makes the detector of release 0.1, in about two hours of one CPU core:
#   OMP_NUM_THREADS=1 istd train --config shipped-0.1 --data datasets --out runs/shipped
# `datasets` holds IRSTD-1K, NUAA-SIRST and NUDT-SIRST, with BasicIRSTD's splits.
model: compact
steps: 14000
inspector_steps: 30000
validations: 7
range: depth
fusion: {select: paper, top_k: 5, candidates: 64}
crops: {size: 96, fused_share: 0.05}
noise: {kind: additive, attach: features, alpha: 0.6, weight: 0.1, every: 8}
