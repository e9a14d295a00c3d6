"""The global random generators of Python, NumPy and PyTorch."""

import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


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
