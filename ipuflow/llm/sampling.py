"""Drawing the next token from the logits that the chip has computed."""

import math
import numbers
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arguments import ArgumentError, whole_number
from ipuflow.base.arrays import AnyArray


@dataclass(frozen=True)
class Sampling:
    """How a token is chosen. With a `temperature` of 0 it is the likeliest, and the other fields do not matter.

    Otherwise the logits are divided by the temperature, and a token is drawn on the host. Only the `top_k` likeliest
    can be drawn, and of those only the fewest whose probabilities reach `top_p`. A `seed` makes the draws repeatable.
    """

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, numbers.Real) and 0 <= float(self.temperature) < math.inf):
            raise ArgumentError(f"the temperature must be a number of at least 0, not {self.temperature!r:.40}")
        if not (isinstance(self.top_p, numbers.Real) and 0 < float(self.top_p) <= 1):
            raise ArgumentError(f"top-p must be a number above 0 and at most 1, not {self.top_p!r:.40}")
        if self.top_k is not None:
            whole_number("top-k", self.top_k, least=1)
        if self.seed is not None:
            whole_number("the seed", self.seed, least=0)

    def probabilities(self, logits: AnyArray) -> AnyArray:
        """The probability with which each token is drawn, for a temperature above 0."""
        likeliest_first = np.argsort(-logits, kind="stable")[: min(self.top_k or len(logits), len(logits))]
        scores = logits[likeliest_first].astype(np.float64)
        with np.errstate(over="ignore"):
            weights = np.exp((scores - scores[0]) / self.temperature)
        weights[np.cumsum(weights) - weights >= self.top_p * weights.sum()] = 0
        probabilities = np.zeros(len(logits))
        probabilities[likeliest_first] = weights / weights.sum()
        return probabilities
