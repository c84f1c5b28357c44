"""Entry for `ray job submit -- python jobs/generate.py --data … --out …`."""

import sys

from istd.cli import main

sys.exit(main(["generate", *sys.argv[1:]]))
