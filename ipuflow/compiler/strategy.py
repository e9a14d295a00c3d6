"""The candidates that lowering offers, fastest first."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Strategy:
    """How freely a plan may spend memory to save cycles."""

    replicated: tuple[str, ...]  # which of "parameter" and "input" the host may copy to several tiles
    working_share: float  # of the memory that stored tensors leave free, what one product may use


def strategies(replicate_inputs: bool) -> list[Strategy]:
    generous = Strategy(("parameter", "input") if replicate_inputs else ("parameter",), 0.9)
    return [generous, *(Strategy((), share) for share in (0.9, 0.65, 0.4, 0.2, 0.0))]
