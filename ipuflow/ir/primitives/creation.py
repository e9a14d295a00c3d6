"""Tensors that the chip makes from nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ipuflow.ir.primitive import Primitive, Trait
from ipuflow.ir.types import Shape, TensorType
from ipuflow.target.dtypes import FLOATS


def declared_type(options: Any) -> TensorType:
    """The type rule of a node with no inputs, whose options have a shape and a dtype."""
    return TensorType(options.shape, options.dtype)


@dataclass(frozen=True)
class Constant:
    value: float | int | bool
    shape: Shape
    dtype: str


CONSTANT = Primitive(
    "constant",
    declared_type,
    Constant,
    Trait.GENERATED | Trait.SHAPELESS,
    reference=lambda options: np.broadcast_to(options.value, options.shape),
)


@dataclass(frozen=True)
class Iota:
    """0 to size - 1 along an axis, which is counted from the end. The axes after it have size 1."""

    size: int
    axis: int


def _infer_iota(options: Iota) -> TensorType:
    axes_after = -1 - options.axis
    return TensorType((options.size, *[1] * axes_after), "int32")


IOTA = Primitive(
    "iota",
    _infer_iota,
    Iota,
    Trait.GENERATED,
    reference=lambda options: np.arange(options.size).reshape(_infer_iota(options).shape),
)


@dataclass(frozen=True)
class Random:
    shape: Shape
    dtype: str


_RANDOM = Trait.GENERATED | Trait.RANDOM | Trait.SHAPELESS
UNIFORM = Primitive("uniform", declared_type, Random, _RANDOM, dtypes=FLOATS)
NORMAL = Primitive("normal", declared_type, Random, _RANDOM, dtypes=FLOATS)
