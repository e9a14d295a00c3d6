"""Programs in which the user has chosen every address, row and kernel. See docs/reference/tile-programs.md."""

from ipuflow.program.program import TileProgram
from ipuflow.program.steps import Binding, Checkpoint, Compute, Exchange, Patch, Pointer, Repeat, Segment, Stamp

__all__ = [
    "Binding",
    "Checkpoint",
    "Compute",
    "Exchange",
    "Patch",
    "Pointer",
    "Repeat",
    "Segment",
    "Stamp",
    "TileProgram",
]
