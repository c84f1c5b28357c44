"""Fits the verdict on tracks: `python -m istd.training.track_verdict CLIPS --scenes DATASET...`.

It learns from the training split of the labelled clips and from simulated flights, as the shipped detector sees them.
"""

import argparse
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from istd.training.sightings import Examples, record
from istd.video.history import APPEARANCE, LOGITS, MEASURES, RATES, SIGMAS
from istd.video.verdict import SHIPPED, Verdict

WIDTHS, STEPS, BATCH, RATE = (48, 48), 3000, 512, 0.005
# The clips show few scenes, which it would learn by heart without these.
WEIGHT_DECAY, FEATURE_NOISE, LOGIT_NOISE = 1.5, 0.2, 0.9
CAUTION = 0.5  # logits off every verdict, which gave the best F1 on clips that it had not seen
PLAIN_NOISE_SHARE = 0.1  # most sightings are plainly noise, so they are drawn less and weighted more


def fit(clips: Sequence[Examples], steps: int = STEPS) -> Verdict:
    torch.manual_seed(0)
    clips = [clip for clip in clips if len(clip.features)]
    features, is_target = (torch.from_numpy(np.concatenate([clip[n] for clip in clips])) for n in (0, 1))
    weights = torch.cat([torch.full((len(clip.features),), clip.weight) for clip in clips])
    is_plain = ~is_target & (features[:, APPEARANCE] < -2) & (features[:, SIGMAS] < 2)
    shares = torch.where(is_plain, PLAIN_NOISE_SHARE, 1.0)
    batches = torch.multinomial(weights * shares, steps * BATCH, replacement=True).view(steps, BATCH)
    deviation, mean = torch.std_mean(features[batches[:50].flatten()], 0)
    deviation = deviation.clamp(min=0.01)

    layers = [nn.Linear(*sizes) for sizes in pairwise((features.shape[1], *WIDTHS, 1))]
    optimizer = torch.optim.AdamW(nn.ModuleList(layers).parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=steps, cycle_momentum=False)
    for batch in batches:
        values = features[batch]
        logits = values[:, APPEARANCE : len(RATES) * MEASURES : MEASURES]
        logits.add_(LOGIT_NOISE * torch.randn(BATCH, 1) * (logits > LOGITS[0])).clamp_(*LOGITS)
        values = (values - mean) / deviation + FEATURE_NOISE * torch.randn_like(values)
        for layer in layers:
            values = (scores := layer(values)).relu()
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(
            scores[:, 0], is_target[batch].float(), 1 / shares[batch]
        ).backward()
        optimizer.step()
        schedule.step()

    first, *others = (torch.vstack([layer.weight.T, layer.bias]).detach() for layer in layers)
    first[:-1] /= deviation[:, None]
    first[-1] -= mean @ first[:-1]
    others[-1][-1] -= CAUTION
    return Verdict([layer.numpy() for layer in (first, *others)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", help="A data set of labelled clips.")
    parser.add_argument("--scenes", nargs="*", default=[], help="Data sets whose training frames to fly over.")
    parser.add_argument("--out", type=Path, default=SHIPPED, help="By default it replaces the shipped verdict.")
    arguments = parser.parse_args()
    fit(record(arguments.clips, arguments.scenes)).save(arguments.out)
