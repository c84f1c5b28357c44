import sys

from istd.cli import main

sys.exit(main())
