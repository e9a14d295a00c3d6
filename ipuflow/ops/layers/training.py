"""What only training needs: losses, dropout, and stopping a gradient."""

import math

from ipuflow.ir.builder import V
from ipuflow.ir.errors import graph_error
from ipuflow.ir.primitives.creation import UNIFORM, Random
from ipuflow.ir.primitives.views import DETACH
from ipuflow.ir.types import broadcast, resized
from ipuflow.ops import reductions
from ipuflow.ops.arguments import check_choice, flag, is_number, whole
from ipuflow.ops.creation import iota
from ipuflow.ops.elementwise import where
from ipuflow.ops.indexing import take
from ipuflow.ops.movement import reshaped
from ipuflow.ops.normalization import log_softmax
from ipuflow.ops.operands import checked_tensor, converted, emit, operands, widened
from ipuflow.ops.operator import operator
from ipuflow.ops.ufuncs import add, divide, equal, greater_equal, less, multiply, negative, not_equal, square, subtract


def _check_probability(op: str, name: str, value: float) -> None:
    if not is_number(value) or not 0 <= value <= 1:
        raise graph_error(f"{op} needs a number from 0 to 1 as {name}, not {value!r:.40}")


@operator()
def detach(x: V) -> V:
    """x, which `ipu.grad` then treats as a constant. It costs no cycles."""
    return emit(DETACH, [x]) if checked_tensor("detach", x).dtype.kind not in "biu" else x


@operator()
def dropout(x: V, p: float = 0.5, training: bool = True) -> V:
    """x with each element made 0 with probability p, and the others divided by 1 - p. The choice is new in every
    call. Without `training` it is x."""
    (x,) = operands("dropout", x)
    _check_probability("dropout", "p", p)
    if not flag("training", training) or p == 0:
        return x
    if p == 1:
        return multiply(x, 0)
    drawn = x.builder.emit(UNIFORM, (), Random(x.shape, "float32"))
    kept = converted(greater_equal(drawn, p), x.dtype.name)
    return multiply(multiply(x, kept), 1 / (1 - p))


def _reduced_losses(op: str, losses: V, reduction: str, count: V | float) -> V:
    check_choice(op, "reduction", reduction, "mean", "sum", "none")
    if reduction == "none":
        return losses
    total = reductions.sum(losses)
    return divide(total, count) if reduction == "mean" else total


@operator()
def mse_loss(x: V, target: V, *, reduction: str = "mean") -> V:
    """The mean of (x - target) ** 2, as float32. `reduction` may instead be "sum", or "none" for each element's."""
    x, target = (widened("mse_loss", tensor) for tensor in (x, target))
    if broadcast(x.shape, target.shape) != x.shape:
        raise graph_error(f"mse_loss needs a target that broadcasts to shape {x.shape}, not {target.shape}; reshape it")
    return _reduced_losses("mse_loss", square(subtract(x, target)), reduction, x.size)


@operator()
def cross_entropy(
    logits: V,
    labels: V,
    weight: V | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> V:
    """The mean of -log(softmax(logits)) at the labels, as float32. The classes lie along axis 1 of the logits. The
    labels are class numbers, or probabilities in the logits' shape. `weight` has an entry for each class. A label that
    is neither a class nor `ignore_index` is an error."""
    op = "cross_entropy"
    _check_probability(op, "label_smoothing", label_smoothing)
    if not checked_tensor(op, logits).shape:
        raise graph_error(f"{op} needs logits with an axis of classes, and these have no axes")
    axis = min(1, logits.ndim - 1)
    classes = logits.shape[axis]
    surprises = negative(log_softmax(widened(op, logits), axis))
    if weight is not None:
        if checked_tensor(op, weight).shape != (classes,):
            raise graph_error(f"{op} needs a weight of shape {(classes,)}, one for each class, not {weight.shape}")
        weight = widened(op, weight)
        surprises = multiply(surprises, reshaped(weight, (classes, *[1] * (logits.ndim - 1 - axis))))

    def smoothed(losses: V) -> V:
        if not label_smoothing:
            return losses
        return add(multiply(losses, 1 - label_smoothing), multiply(reductions.mean(surprises, axis), label_smoothing))

    samples = resized(logits.shape, axis)
    kind = checked_tensor(op, labels).dtype.kind
    if kind == "f" and labels.shape == logits.shape:
        losses = smoothed(reductions.sum(multiply(surprises, labels), axis))
        return _reduced_losses(op, losses, reduction, math.prod(samples))
    if kind not in "iu" or labels.shape != samples:
        raise graph_error(
            f"{op} needs int32 labels of shape {samples}, or probabilities of shape {logits.shape}, not {labels.dtype} "
            f"of shape {labels.shape}; the classes lie along axis {axis} of the logits, so reshape or transpose those"
        )

    labels = converted(labels, "int32")
    is_counted = not_equal(labels, whole(op, "ignore_index", ignore_index))
    # Taking each label from a list of the classes makes one that is out of range an error.
    labels = take(iota(logits.builder, classes), where(is_counted, where(less(labels, 0), classes, labels), 0))
    numbers = iota(logits.builder, classes, axis - logits.ndim)
    is_label = equal(reshaped(labels, resized(logits.shape, axis, 1)), numbers)
    losses = where(is_counted, smoothed(reductions.sum(where(is_label, surprises, 0), axis)), 0)
    count = reductions.sum(where(is_counted, 1.0 if weight is None else take(weight, labels), 0.0))
    return _reduced_losses(op, losses, reduction, count)
