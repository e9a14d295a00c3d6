"""The candidates that lowering offers, fastest first."""

from dataclasses import dataclass

_GENEROUS_SHARE = 0.9


@dataclass(frozen=True)
class Strategy:
    """How freely a plan may spend memory to save cycles."""

    working_share: float  # of the memory that stored tensors leave free, what one product may use
    replicates_parameters: bool = False  # whether the host may copy them to several tiles
    replicates_inputs: bool = False
    could_recompute: bool = False  # whether a later candidate computes a training step's activations again

    @property
    def is_roomy(self) -> bool:
        """Whether memory may be wasted to save steps."""
        return self.working_share >= _GENEROUS_SHARE


def strategies(replicate_inputs: bool) -> list[Strategy]:
    generous = Strategy(_GENEROUS_SHARE, replicates_parameters=True, replicates_inputs=replicate_inputs)
    return [generous, *(Strategy(share) for share in (_GENEROUS_SHARE, 0.65, 0.4, 0.2, 0.0))]
