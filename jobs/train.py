"""Entry for `deepspeed jobs/train.py --data … --out …`."""

import sys

from istd.cli import main

sys.argv.insert(1, "train")
sys.exit(main())
