"""What a sequence of frames knows that one frame does not. Arrays only: no files and no networks."""

from typing import Literal

Motion = Literal["auto", "always", "never"]
RADIUS = 12.0  # pixels that a target may stray from its course in a frame, by default
