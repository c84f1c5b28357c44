"""Top-K fusion the way the paper's authors do it, written from their description, as the baseline."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from istd.imaging.blobs import find_blobs

SIDE, STRIP = 64, 30
STRIPS = (np.s_[:STRIP], np.s_[-STRIP:], np.s_[:, :STRIP], np.s_[:, -STRIP:])


def cut(frame: np.ndarray, mask: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    corners = (find_blobs(mask).centres[:, ::-1].astype(int) - SIDE // 2).clip(0, np.subtract(mask.shape, SIDE))
    return [(frame[y : y + SIDE, x : x + SIDE].copy(), mask[y : y + SIDE, x : x + SIDE]) for y, x in corners]


def match(background: np.ndarray, patch: np.ndarray) -> tuple[float, int, int]:
    """The position comes from correlation on three channels, and SSIM is taken there alone, on edge strips."""
    left, top = cv2.minMaxLoc(cv2.matchTemplate(background, patch, cv2.TM_CCOEFF_NORMED))[3]
    window = background[top : top + SIDE, left : left + SIDE]
    scores = [structural_similarity(patch[strip], window[strip], data_range=255, channel_axis=2) for strip in STRIPS]
    return float(np.mean(scores)), top, left


def generate(root: Path, names: Sequence[str], out: Path, candidates: int, top_k: int, threads: int) -> None:
    def read(name: str) -> tuple[np.ndarray, np.ndarray]:
        return cv2.imread(str(root / "images" / name)), cv2.imread(str(root / "masks" / name), cv2.IMREAD_GRAYSCALE)

    patches = [patch for name in names for patch in cut(*read(name))]

    def fuse(index: int) -> None:
        background, mask = read(names[index])
        tried = np.random.default_rng(index).choice(len(patches), candidates)
        best = sorted(((*match(background, patches[number][0]), number) for number in tried), reverse=True)
        for rank, (_, top, left, number) in enumerate(best[:top_k]):
            patch, patch_mask = patches[number]
            whole, centre = np.full((SIDE, SIDE), 255, np.uint8), (left + SIDE // 2, top + SIDE // 2)
            fused_mask = mask.copy()
            fused_mask[top : top + SIDE, left : left + SIDE] = patch_mask
            fused = cv2.seamlessClone(patch, background, whole, centre, cv2.NORMAL_CLONE)
            cv2.imwrite(str(out / f"{index}-{rank}.png"), fused)
            cv2.imwrite(str(out / f"{index}-{rank}-mask.png"), fused_mask)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fuse, range(len(names))))
