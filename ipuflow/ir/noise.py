"""Errors of a given size and a random sign, which stand in for those that the chip may make."""

from enum import Enum, auto

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import AnyArray

# Each rounding is given twice the largest error that it can make. A trial then strays about four times as far as the
# chip does, and so crosses any threshold that the chip may cross.
_ROUNDING_GAIN = 2.0


def unit_roundoff(dtype: str) -> float:
    """The largest relative error of one rounding."""
    return float(np.finfo(dtype).eps) / 2


def smallest_number(dtype: str) -> float:
    """Above 0, on the chip, which has subnormal halves but no subnormal singles."""
    limits = np.finfo(dtype)
    return float(limits.smallest_subnormal if dtype == "float16" else limits.smallest_normal)


class Pattern(Enum):
    """Which errors have the same sign. Those that do add up in a long sum, where independent ones mostly cancel."""

    INDEPENDENT = auto()  # none, as when tiles add in different orders
    BY_VALUE = auto()  # those of equal values, since the same instructions make the same error
    BY_RANGE = auto()  # those of nearby values, as with the bias of a polynomial


_PATTERNS = (Pattern.INDEPENDENT, Pattern.BY_VALUE, Pattern.INDEPENDENT, Pattern.BY_RANGE)
# For BY_RANGE in turn, the bits of a float32 that decide its range: its sign, then its exponent, then more.
_RANGES = (0x00000000, 0x80000000, 0xFFC00000, 0xFFF80000)


class Noise:
    """The errors of one trial. They follow from its number, so a check always gives the same verdict."""

    def __init__(self, trial: int) -> None:
        self._random = np.random.default_rng(trial)
        self._pattern = _PATTERNS[trial % len(_PATTERNS)]
        self._range = _RANGES[trial // len(_PATTERNS) % len(_RANGES)]
        self._salts: dict[tuple[int, int], np.uint32] = {}
        self._node = 0
        self.errors_made = 0  # by the present node

    def begin(self, node: int) -> None:
        """A node in a loop makes the same errors for the same values in each pass."""
        self._node = node
        self.errors_made = 0

    def __call__(self, values: AnyArray, relative: ArrayLike, absolute: float = 0.0) -> AnyArray:
        """`values`, each moved up or down by `relative * abs(value) + absolute`. Zeros and infinities stay."""
        values = np.asarray(values)
        moves = np.asarray(np.abs(values))
        moves *= relative
        if absolute:
            np.add(moves, absolute, out=moves, where=values != 0, casting="unsafe")
        if not np.isfinite(moves.max()):
            moves = np.where(np.isfinite(moves), moves, 0)
        moves *= self._signs(values)
        moves += values
        self.errors_made += 1
        return moves

    def rounding(self, values: AnyArray, dtype: str) -> AnyArray:
        """With the errors of rounding to `dtype`, which have no bias."""
        if self._pattern is Pattern.BY_RANGE:
            return values
        return self(values, _ROUNDING_GAIN * unit_roundoff(dtype), smallest_number(dtype))

    def _signs(self, values: AnyArray) -> AnyArray:
        if self._pattern is Pattern.INDEPENDENT:
            random_bytes = np.frombuffer(self._random.bytes(values.size // 8 + 1), np.uint8)
            bits = np.unpackbits(random_bytes, count=values.size)
        else:
            keys = values.astype(np.float32).reshape(-1).view(np.uint32)
            if self._pattern is Pattern.BY_RANGE:
                keys &= self._range
            bits = _hashed_bit(keys, self._salt())
        return (1 - 2 * bits.astype(np.int8)).reshape(values.shape)

    def _salt(self) -> np.uint32:
        place = (self._node, self.errors_made)
        if place not in self._salts:
            self._salts[place] = np.uint32(self._random.integers(1 << 32))
        return self._salts[place]


def _hashed_bit(keys: AnyArray, salt: np.uint32) -> AnyArray:
    """0 or 1 for each key, by a multiplicative hash. It overwrites the keys."""
    keys ^= salt
    keys *= np.uint32(0x9E3779B1)
    keys ^= keys >> 15
    keys *= np.uint32(0x85EBCA6B)
    keys >>= 31
    return keys
