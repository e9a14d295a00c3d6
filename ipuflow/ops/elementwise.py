"""Operators that work element by element."""

import numpy as np

from ipuflow.arrays import AnyArray
from ipuflow.graph.graph import Tensor, mistake
from ipuflow.ops.definition import broadcast, check_choice, node, operands, operator


@operator(reference=np.add)
def add(a: Tensor | float, b: Tensor | float) -> Tensor:
    """a + b, with broadcasting. One of them may be a number."""
    a, b = operands("add", a, b, scalars=True)
    shape = broadcast(a.shape, b.shape)
    if shape is None:
        raise mistake(
            f"add cannot broadcast shapes {a.shape} and {b.shape}; "
            "counting from the last axis, each pair of sizes must be equal or include a 1"
        )
    return node("add", [a, b], shape)


def _gelu(x: AnyArray, approximate: str) -> AnyArray:
    from scipy.special import expit, ndtr

    share = ndtr(x) if approximate == "none" else expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x * x * x))
    return np.asarray(x * share)


@operator(reference=_gelu)
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution's CDF at x, or with "tanh" the usual approximation of that."""
    check_choice("gelu", "approximate", approximate, "none", "tanh")
    return node("gelu", operands("gelu", x), x.shape, approximate=approximate)
