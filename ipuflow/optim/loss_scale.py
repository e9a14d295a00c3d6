"""The loss scale, which keeps small float16 gradients from being rounded to zero."""

from dataclasses import dataclass

from ipuflow import ops
from ipuflow.base.arguments import whole_number
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.errors import graph_error
from ipuflow.optim.settings import checked_number
from ipuflow.optim.states import States

# A scale stays within these, so that it can always come back.
_LEAST = 2.0**-40
_GREATEST = 2.0**40


@dataclass(frozen=True)
class LossScale:
    """A factor for the loss that adapts as `torch.amp.GradScaler`'s does. The gradients are divided by it again.

    Args:
        init_scale: Its first value. The default is the greatest power of two that float16 holds.
        growth_factor: What it is multiplied by after `growth_interval` steps in a row with no overflow.
        backoff_factor: What it is multiplied by when a step overflows. That step is skipped.
        growth_interval: See `growth_factor`.
    """

    init_scale: float = 2.0**15
    growth_factor: float = 2.0
    backoff_factor: float = 0.5
    growth_interval: int = 2000

    def __post_init__(self) -> None:
        checked_number("a loss scale", "its first value", self.init_scale, _LEAST, _GREATEST)
        checked_number("LossScale", "growth_factor", self.growth_factor, 1, _GREATEST)
        if checked_number("LossScale", "backoff_factor", self.backoff_factor, _LEAST) > 1:
            raise graph_error(f"LossScale needs a backoff_factor of at most 1, not {self.backoff_factor}")
        whole_number("LossScale's growth_interval", self.growth_interval, range(1, 2**31), error=graph_error)


def present_scale(rule: LossScale, states: States) -> Tensor:
    """The factor for this call's loss."""
    stored = states.get("loss scale")
    return ops.where(stored == 0, rule.init_scale, stored)  # every state of an optimiser starts as zero


def adapt_scale(rule: LossScale, states: States, scale: Tensor, is_finite: Tensor, ends_step: Tensor | None) -> None:
    """Choose the next step's scale. `ends_step` says whether this call ends a step, and is None if all do."""
    streak = states.get("steps since the loss scale changed", dtype="int32")
    grows = streak + 1 >= rule.growth_interval
    factor = ops.where(is_finite, ops.where(grows, float(rule.growth_factor), 1.0), rule.backoff_factor)
    states.update(states.get("loss scale"), ops.clip(scale * factor, _LEAST, _GREATEST), ends_step)
    states.update(streak, ops.where(is_finite & ~grows, streak + 1, 0), ends_step)
