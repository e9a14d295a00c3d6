"""The candidates that lowering offers, fastest first."""

from dataclasses import dataclass

_GENEROUS_SHARE = 0.9


@dataclass(frozen=True)
class Strategy:
    """How freely a plan may spend memory to save cycles."""

    replicated: tuple[str, ...]  # which of "parameter" and "input" the host may copy to several tiles
    working_share: float  # of the memory that stored tensors leave free, what one product may use

    @property
    def is_roomy(self) -> bool:
        """Whether memory may be wasted to save steps."""
        return self.working_share >= _GENEROUS_SHARE


def strategies(replicate_inputs: bool) -> list[Strategy]:
    generous = Strategy(("parameter", "input") if replicate_inputs else ("parameter",), _GENEROUS_SHARE)
    return [generous, *(Strategy((), share) for share in (_GENEROUS_SHARE, 0.65, 0.4, 0.2, 0.0))]
