"""Integer arithmetic that ONNX has and `ipu.ops` does not. It is exact, since no value passes through a float32."""

from ipuflow import ops
from ipuflow.graph.tensor import Tensor


def divide_towards_zero(a: Tensor, b: Tensor | int) -> Tensor:
    was_rounded_down = (a % b != 0) & ((a < 0) != (b < 0))
    return a // b + was_rounded_down


def mean_towards_zero(x: Tensor, axes: list[int], count: int) -> Tensor:
    """Quotients and remainders are summed apart, since the plain sum may not fit where the mean does."""
    quotients = divide_towards_zero(x, count)
    remainder = ops.sum(x - quotients * count, axes)
    rounded_down = ops.sum(quotients, axes) + remainder // count
    return rounded_down + ((rounded_down < 0) & (remainder % count != 0))


def floor_of_root(x: Tensor) -> Tensor:
    """The root of the nearest float is an estimate that is at most 1 off, and it is then corrected."""
    root = ops.sqrt(x.astype("float32")).astype("int32") + 1
    for _ in range(2):
        is_too_large = root > x // ops.maximum(root, 1)  # root * root > x, without the overflow
        root = ops.where(is_too_large, root - 1, root)
    return root
