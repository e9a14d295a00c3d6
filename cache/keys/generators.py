"""The global random generators of Python, NumPy and PyTorch, and the entropy that seeds new ones."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

NO_SEED = "it draws random numbers with no seed"


class GlobalGenerator(NamedTuple):
    module: str
    seed_function: str
    state_of: Callable[[Any], object]  # given the module

    def state(self) -> object:
        """None if its module has not been imported."""
        try:
            return self.state_of(sys.modules[self.module])
        except (KeyError, AttributeError):  # the latter while another thread is importing it
            return None


@dataclass
class EntropyFate:
    is_discarded: bool


class Entropy(int):
    """A random seed that NumPy has drawn, which notices if it is thrown away by the very call that drew it.

    `RandomState(1)` does that, so it is reproducible, and nothing else tells it from `RandomState()`. A generator that
    is being copied draws one too, and is then given a state.
    """

    fate: EntropyFate
    _drawn_at: tuple[int, int]

    def __new__(cls, value: int, frame: FrameType) -> "Entropy":
        entropy = super().__new__(cls, value)
        entropy.fate = EntropyFate(is_discarded=frame.f_globals.get("__name__") == "numpy.random._pickle")
        entropy._drawn_at = id(frame), frame.f_lasti
        return entropy

    def __reduce__(self) -> Any:
        return int, (int(self),)

    def __del__(self) -> None:
        frame = sys._getframe().f_back
        if frame and (id(frame), frame.f_lasti) == self._drawn_at:
            self.fate.is_discarded = True


def _numpy_state(module: Any) -> object:
    state = module.get_state(legacy=False)
    return state["has_gauss"], [getattr(part, "tolist", lambda part=part: part)() for part in state["state"].values()]


def is_global_call(dotted_name: str) -> bool:
    """Whether a library's function, such as `numpy.random.rand`, plainly uses a global generator."""
    return bool(re.fullmatch(r"(numpy\.)?random\.(?!default_rng)[a-z]\w*|torch\.(manual_seed|rand\w*)", dotted_name))


GENERATORS = (
    GlobalGenerator("random", "seed", lambda module: module.getstate()),
    GlobalGenerator("numpy.random", "seed", _numpy_state),
    GlobalGenerator("torch", "manual_seed", lambda module: module.get_rng_state().tolist()),
)
