"""Trains the finder: segmentation of crops, plus agreement between a clean and a noisy pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from istd.core.options import TrainConfig
from istd.models.base import Network, Output
from istd.models.model_file import Model
from istd.training.augment import Columns, Dice
from istd.training.batch_norm import statistics_held
from istd.training.crops import Cropper
from istd.training.frame_cache import ANYWHERE, DECOY, FUSED, TARGET, FrameCache
from istd.training.losses import balanced, find_loss
from istd.training.noise import perturb
from istd.training.ranks import Ranks
from istd.training.sampling import BatchSampler, pick, table_of
from istd.training.tasks.base import Task, Terms, counted

EDGE = 0.2  # targets are kept off this outer share of a crop, or bright things at a frame's border would look like them
GLIMPSE = 64  # the side of the miner's look at a decoy


class Batch(NamedTuple):
    images: Tensor
    """(batch, 1, side, side) intensities, in 0..1 but for what gain and noise add."""
    masks: Tensor
    """The same shape. Warped crops have soft edges, and pixels that are ignored are below 0."""
    noise: Tensor
    """(batch, 2, side, side) standard normal values for the noisy pass."""


class FinderTask(Task):
    network: Network

    def __init__(self, finder: Model, config: TrainConfig, steps: range = range(0)) -> None:
        super().__init__(finder, finder.network, config, steps)
        self._loss = find_loss(config.loss)
        # Compiled apart, because BatchNorm's settings change between them.
        self._clean, self._noisy = self.compiled(self._clean_pass), self.compiled(self._noisy_pass)

    def sampler(self, cache: FrameCache, averaged: Network, ranks: Ranks) -> CropSampler:
        return CropSampler(cache, self.config, ranks, DecoyMiner(self, averaged))

    def model(self, trained: Network) -> Model:
        return replace(self.finder, network=trained)

    def forward(self, batch: Batch, guided: bool) -> Terms:
        frames = self.normalise(batch.images)
        with self.precision(frames.device):
            loss, output = self._clean(frames, batch.masks)
            terms = {"loss": loss, "segmentation_loss": loss}
            if guided:
                with statistics_held(self.network):  # clean frames are later normalised by them
                    terms |= self._noisy(perturb(frames, batch.noise, self.config.noise), output)
                terms["loss"] = loss + self.config.noise.weight * terms["noise_loss"]
        return terms

    def _clean_pass(self, frames: Tensor, masks: Tensor) -> tuple[Tensor, Output]:
        output = self.network(frames)
        outputs = [counted(logits, masks) for logits in (output.logits, *output.sides)]
        with torch.autocast(frames.device.type, enabled=False):
            return self._loss(outputs, masks.clamp(min=0)), output

    def _noisy_pass(self, frames: Tensor, output: Output) -> Terms:
        if self.config.noise.attach == "mask":
            # The clean pass only teaches. Pulled towards the noisy one, it would learn to overlook faint targets.
            logits, mask = self.network(frames).logits.float(), (output.logits > 0).float()
            return {"noise_loss": balanced([logits], mask)}
        if self.config.noise.attach == "features":
            clean, noisy = output.features, self.network.encode(frames)
        else:
            clean, noisy = ((each.logits.float().sigmoid(),) for each in (output, self.network(frames)))
        errors = [functional.mse_loss(_by_pixel(a), _by_pixel(b)) for a, b in zip(clean, noisy, strict=True)]
        # Shows whether features just shrink to lower the noise loss.
        power = [features.detach().float().square().mean() for features in clean]
        return {"noise_loss": torch.stack(errors).mean(), "feature_rms": torch.stack(power).mean().sqrt()}


def _by_pixel(maps: Tensor) -> Tensor:
    """In the order of their memory, so that the gradient of a loss stays channels-last."""
    return maps.movedim(1, -1).float()


class DecoyMiner:
    """Spends the decoy crops on the network's own false alarms, with no state to save.

    Each decoy slot of a batch has several candidates. The averaged network glances at each, which costs far less than
    training on it, and the one that fools it most is kept.
    """

    def __init__(self, task: Task, network: Network) -> None:
        self._task, self._network = task, network
        self._side = min(task.config.crops.size, -(-GLIMPSE // network.multiple) * network.multiple)

    @torch.no_grad()
    def hardest(self, cropper: Cropper, candidates: Tensor) -> Tensor:
        """One row for each slot, from (slots, tries, columns)."""
        params = cropper.params(candidates.flatten(0, 1))
        on_decoy = {"centre_x": params["x"] + 0.5, "centre_y": params["y"] + 0.5}
        images, masks = cropper.cut(params | on_decoy, self._side)
        with self._task.precision(images.device):
            probabilities = self._network(self._task.normalise(images)).logits.float().sigmoid()
        alarms = probabilities * (functional.max_pool2d(masks.abs(), 5, 1, 2) == 0)
        rim = self._side // 8  # left out: the network sees too little around it
        worst = alarms[..., rim:-rim, rim:-rim].sum((1, 2, 3)).view(candidates.shape[:2]).argmax(1)
        return candidates.take_along_dim(worst[:, None, None], 1)[:, 0]


class CropSampler(BatchSampler):
    def __init__(self, cache: FrameCache, config: TrainConfig, ranks: Ranks, miner: DecoyMiner) -> None:
        super().__init__(cache, config, ranks, config.crops.size)
        crops, kinds = config.crops, cache.centres["kind"]
        fused = crops.fused_share if (kinds == FUSED).any() else 0
        # Never 0, so that data with no target still gives crops.
        anywhere = max((1 - fused) * (1 - crops.target_share - crops.decoy_share), 1e-12)
        self._other_odds = self.odds({FUSED: fused, TARGET: (1 - fused) * crops.target_share, ANYWHERE: anywhere})
        self._decoy_odds = self.odds({DECOY: 1})
        # Decoys take fixed slots in the batch, evenly spread, so that every step has the same shapes.
        decoys = (1 - fused) * crops.decoy_share if (kinds == DECOY).any() else 0
        is_decoy = np.diff(np.floor(np.arange(config.batch + 1) * decoys + 0.5)) > 0
        # What is drawn is a crop for every place in the batch, and then the candidates for each slot.
        self._candidates = int(is_decoy.sum()) * crops.decoy_tries
        rows = np.where(is_decoy, config.batch + (is_decoy.cumsum() - 1) * crops.decoy_tries, np.arange(config.batch))
        self._rows = np.split(rows, ranks.size)[ranks.rank]
        slots = np.flatnonzero((self._rows >= config.batch) & (crops.decoy_tries > 1))
        self._slots = torch.from_numpy(slots).to(ranks.device)
        self._tries = self._rows[slots, None] + np.arange(crops.decoy_tries)
        self._mine, self._cut = self.compiled(miner.hardest), self.compiled(_cut_crops)

    def draw(self, step: int) -> Sequence[np.ndarray]:
        """The crops, with each decoy slot's first candidate, and the candidates to mine."""
        dice = Dice(self.config.batch + self._candidates, self.config.seed, step)
        chosen = [pick(self._other_odds, self.config.batch, dice), pick(self._decoy_odds, self._candidates, dice)]
        columns = self.describe(np.concatenate(chosen), dice)
        return table_of(columns, self._rows), table_of(columns, self._tries)

    def cut(self, *tables: Tensor) -> list[Batch]:
        rows, candidates = tables
        if len(candidates):
            rows = rows.index_copy(0, self._slots, self._mine(self.cropper, candidates))
        return [self._cut(self.cropper, piece, self.side) for piece in rows.chunk(self.config.compute.accumulate)]

    def place(self, centres: Columns, warps: Columns, dice: Dice) -> Columns:
        """The crop centre falls anywhere in the crop, and the crop inside the frame if it can."""
        kinds, half, placed = centres["kind"], (self.side - 1) / 2, {}
        spread = half * np.where((kinds == TARGET) | (kinds == FUSED), 1 - EDGE, 1)
        across, down = spread * dice.uniform(-1, 1), spread * dice.uniform(-1, 1)
        for axis, length in (("x", centres["width"]), ("y", centres["height"])):
            middle = np.where(kinds == ANYWHERE, dice.uniform() * length, centres[axis])
            middle = middle - across * warps[f"{axis}_per_column"] - down * warps[f"{axis}_per_row"]
            inset = np.minimum(half * warps["scale"], (length - 1) / 2)
            middle = middle.clip(inset, length - 1 - inset)
            # An unwarped crop falls on whole pixels, so that nothing is interpolated.
            placed[f"centre_{axis}"] = np.where(warps["scale"] == 1, np.round(middle - half) + half, middle)
        return placed


def _cut_crops(cropper: Cropper, rows: Tensor, side: int) -> Batch:
    params = cropper.params(rows)
    return Batch(*cropper.cut(params, side), cropper.noise(params["guide_noise_offset"], side))
