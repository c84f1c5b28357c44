"""Whether a track is a target: a small network over its features, held within a few rules."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from istd.video.candidates import BRIGHT
from istd.video.history import APPEARANCE, CONTRAST, LATEST, LOGITS, NOVELTY, RECENT, RIVALRY, SIGMAS, USUAL, Evidence

SHIPPED = Path(__file__).with_name("verdict.json")
SURE, BENEFIT_OF_DOUBT = 2.0, 2.0  # logits
UNDER_WAY = 0.25  # of straightness. A lamp's path is only jitter
# On the scales of the measures:
ALONE, DISTINCT, CLEAR, WHOLLY_NEW = np.log(0.33), np.log(6.7), np.log(10), 0.7


@dataclass(frozen=True)
class Verdict:
    layers: list[np.ndarray]
    """Each has a row of weights for every input, and a last row of biases."""

    def __call__(self, evidence: Evidence) -> np.ndarray:
        """A logit for each candidate."""
        scores, latest = self.logits(evidence.features), evidence.means[:, LATEST]
        # Its clips have few targets near the ground, so it takes any mover there for traffic or waves. Those are faint.
        scores = scores + BENEFIT_OF_DOUBT * _is_bright_mover(evidence)
        # What has not moved is the network's to find, or a threshold that was set for a sensor would not hold.
        scores = np.where(evidence.has_moved, scores, np.minimum(scores, evidence.means[..., APPEARANCE].max(1)))
        # What the network is sure of stays if it is plainly no scenery, however unlike the training clips it is.
        is_new = (latest[:, SIGMAS] > CLEAR) & (latest[:, NOVELTY] > WHOLLY_NEW)
        is_plain = (latest[:, APPEARANCE] > SURE) & (is_new | (evidence.means[:, RECENT, RIVALRY] < ALONE))
        scores = np.where(is_plain, np.maximum(scores, latest[:, APPEARANCE]), scores)
        return np.where(evidence.is_on_sensor, LOGITS[0], scores)

    def logits(self, features: np.ndarray) -> np.ndarray:
        for layer in self.layers[:-1]:
            features = (features @ layer[:-1] + layer[-1]).clip(0)
        return features @ self.layers[-1][:-1, 0] + self.layers[-1][-1, 0]

    @classmethod
    def load(cls, path: Path) -> Verdict:
        return cls([np.array(layer, np.float32) for layer in json.loads(path.read_bytes())])

    def save(self, path: Path) -> None:
        path.write_text(json.dumps([layer.astype(float).round(4).tolist() for layer in self.layers]) + "\n")


def _is_bright_mover(evidence: Evidence) -> np.ndarray:
    """It stands out from the background as it moves, or the network finds it and it has set out."""
    usual = evidence.means[:, USUAL]
    stands_out = evidence.has_moved & (usual[:, SIGMAS] > DISTINCT)
    has_set_out = (evidence.straightness > UNDER_WAY) & (evidence.means[:, RECENT, APPEARANCE] > 0)
    return (usual[:, CONTRAST] > np.log(BRIGHT)) & (stands_out | has_set_out)


@cache
def shipped_verdict() -> Verdict:
    return Verdict.load(SHIPPED)
