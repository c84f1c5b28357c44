"""`python -m benchmarks [NAME...]` prints each baseline beside ours, measured in the same run."""

import sys
from importlib import import_module

print(f"{'':<58}{'baseline':>10}{'ours':>10}")
for name in sys.argv[1:] or ("matching", "metrics", "prediction", "training", "generation", "growth", "networks"):
    import_module(f"benchmarks.{name}").main()
