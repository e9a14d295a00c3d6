"""How tile code reports that an operation has no right result.

A worker jumps to the runtime's routine `raise_error`, which stops it at a trap. Its registers then say what happened:

    $m0  the code, plus 256 times the place of the operation among those that are fused in the kernel
    $m1  for an index, its value
    $m2  for an index, the length of the axis
    $m3  the address in `main` to which the kernel would have returned
"""

from enum import IntEnum, unique

ROUTINE = "raise_error"
PLACE_SHIFT = 8


@unique
class ErrorCode(IntEnum):
    """Packages hold these numbers in their code, so they never change."""

    FLOAT16_OVERFLOW = 1
    PARTIAL_SUM_OVERFLOW = 2
    INTEGER_OVERFLOW = 3
    INDEX_OUT_OF_RANGE = 4
    START_OUT_OF_RANGE = 5  # $m2 is the last start that fits
    KERNEL_OVERFLOW = 6  # of float16, in a user's kernel
    NOT_POSITIVE_DEFINITE = 7  # $m1 is the order of the first leading minor that is not
    NOT_CONVERGED = 8
    SINGULAR = 9

    def with_place(self, place: int) -> int:
        """The value of $m0. Place 0 is the operation that the kernel was called for, and its members count from 1."""
        return self | place << PLACE_SHIFT


KERNEL_OVERFLOW_EXPLANATION = (
    "float16 arithmetic in the kernel has gone beyond 65,504, or has met an infinity, which the chip cannot keep; "
    'compute in float32, or give overflow="saturate" to Pipeline or to the kernel\'s run to clamp it'
)
