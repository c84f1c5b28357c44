"""How each command's time and memory grow with ten times the frames, and ten times the pixels."""

from benchmarks.timing import command, dataset

FRAMES, SHAPE, LARGER = 60, (256, 320), (810, 1012)


def measure(count: int, shape: tuple[int, int]) -> dict[str, tuple[float, float, str]]:
    with dataset(count, shape) as root:
        out = root.parent
        return {
            "inspect": command("inspect", root, "--out", out / "inspect"),
            "generate": command("generate", "--data", root, "--out", out / "shards", "--split.val_share", 0),
            "predict": command("predict", root / "images", "--out", out / "results"),
            "evaluate": command("evaluate", "--data", root, "--split", "all"),
        }


def main() -> None:
    base, more, larger = measure(FRAMES, SHAPE), measure(10 * FRAMES, SHAPE), measure(FRAMES, LARGER)
    for name, (taken, memory, _) in base.items():
        print(
            f"{name:<10}{taken:5.1f} s {memory:.2f} GB;"
            f" 10× frames: {more[name][0] / taken:.1f}× time, {more[name][1]:.2f} GB;"
            f" 10× pixels: {larger[name][0] / taken:.1f}× time, {larger[name][1]:.2f} GB"
        )
