"""`istd generate`, the whole command, against the authors' method on two threads."""

import cv2

from benchmarks import baseline_fusion
from benchmarks.timing import command, dataset, seconds, show

FRAMES, SAMPLED = 1024, 16


def main() -> None:
    cv2.setNumThreads(1)
    with dataset(FRAMES, (512, 512)) as root:
        options = ("--data", root, "--fusion.top_k", 5, "--split.val_share", 0)
        one, two = (command("generate", *options, "--out", root.parent / f"{n}", "--workers", n)[0] for n in (1, 2))
        # The baseline costs the same for each background, so a sample is timed and scaled up.
        names = [f"{index:06d}.png" for index in range(SAMPLED)]
        sample = seconds(lambda: baseline_fusion.generate(root, names, root.parent, 64, 5, 2), repeats=1, warmups=0)
    show(f"generate, {FRAMES} frames of 512×512, 2 workers", sample * FRAMES / SAMPLED, two, "s")
    show("generate, 1 worker against 2", one, two, "s")
