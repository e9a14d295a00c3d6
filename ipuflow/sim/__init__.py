"""The simulator. It executes machine code, and knows nothing of what the code was compiled from."""

from ipuflow.sim.chip import Chip
from ipuflow.sim.tile import Tile

__all__ = ["Chip", "Tile"]
