"""`python -m benchmarks [NAME...]` prints each baseline beside ours, measured in the same run."""

import subprocess
import sys

print(f"{'':<58}{'baseline':>10}{'ours':>10}", flush=True)
for name in sys.argv[1:] or (
    "matching",
    "metrics",
    "prediction",
    "video",
    "training",
    "generation",
    "growth",
    "label_reading",
    "networks",
):
    # A process each, since some change the allocator's settings or the thread count.
    subprocess.run([sys.executable, "-c", f"from benchmarks.{name} import main; main()"], check=True)
