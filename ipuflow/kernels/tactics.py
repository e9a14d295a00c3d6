"""Ways of compiling that make some kernels quicker and others slower.

A user's kernel is compiled with each tactic that applies to it, and keeps those that lower its estimated cycles. The
kernels that the compiler generates are many, and are written to need none.
"""

from dataclasses import dataclass, field
from enum import Enum, auto


class Tactic(Enum):
    """They are tried in this order."""

    WIDEN_MORE = auto()  # widen loops that hold other loops, branch on elements, or store with a stride
    MASK_BRANCHES = auto()  # if any lane takes a branch that only assigns, let all compute it
    OTHER_ALIGNMENT = auto()  # align a widened loop to its other arrays, by starting its vectors one pass off
    SPECIALISE = auto()  # give a test that many `where`s share its own code for when all lanes agree
    WIDEN_SUMS = auto()  # widen the terms of a sum in a range, even under a test, and add the lanes in order
    SHORT_COUNTS = auto()  # give an inner loop a quicker way in for counts that one `rpt` can hold
    ACCUMULATE = auto()  # multiply and add in one instruction, in the accumulators
    SHIFT_LANES = auto()  # take an unaligned pair from the aligned pairs around it
    CARRY_PAIRS = auto()  # keep an unaligned pair of a stencil for the next pass
    FOUR_LANES = auto()  # widen singles to two pairs, which share the arithmetic that they have in common
    FORWARD_LOADS = auto()  # keep in a register what the next pass would load
    UNROLL = auto()  # do two passes in one, which share their loads and the cost of looping


@dataclass
class Tactics:
    chosen: frozenset[Tactic] = frozenset()
    offered: set[Tactic] = field(default_factory=set)

    def uses(self, tactic: Tactic) -> bool:
        """Ask where the tactic would make a difference. That also notes that it is worth trying."""
        self.offered.add(tactic)
        return tactic in self.chosen
