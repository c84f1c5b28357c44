"""Whether a track is a target: a small network over its features, held within three rules."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from istd.video.history import APPEARANCE, LATEST, LOGITS, NOVELTY, RECENT, RIVALRY, SIGMAS, Evidence

SHIPPED = Path(__file__).with_name("verdict.json")
SURE = 2.0  # a logit
# On the scales of the measures:
ALONE, CLEAR, WHOLLY_NEW = np.log(0.33), np.log(10), 0.7


@dataclass(frozen=True)
class Verdict:
    layers: list[np.ndarray]
    """Each has a row of weights for every input, and a last row of biases."""

    def __call__(self, evidence: Evidence) -> np.ndarray:
        """A logit for each candidate."""
        scores, latest = self.logits(evidence.features), evidence.means[:, LATEST]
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


@cache
def shipped_verdict() -> Verdict:
    return Verdict.load(SHIPPED)
