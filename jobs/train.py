"""Entry for `deepspeed jobs/train.py --data … --out …`."""

import sys

from istd.cli import main

sys.exit(main(["train", *sys.argv[1:]]))
