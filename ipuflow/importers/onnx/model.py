"""An ONNX model once its shapes are fixed, as plain data, and what can be wrong with one."""

import itertools
import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.base.errors import Error
from ipuflow.ir.types import Shape

_NODES_LISTED = 24  # for each problem


class ModelError(Error):
    """An ONNX model cannot be imported."""


class UnsupportedError(Exception):
    """One node cannot be imported. The text says why."""


class Type(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]  # as the model has it

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Operation:
    kind: str  # ONNX's name for it, after its domain if that is not the standard one
    name: str
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    version: int = 0  # the opset in which its definition last changed


@dataclass
class Model:
    path: Path
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)  # what is left to do at run time, in order
    types: dict[str, Type] = field(default_factory=dict)  # a value after an unsupported node may have none
    constants: dict[str, AnyArray] = field(default_factory=dict)
    problems: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))

    def refuse(self, operation: Operation, reason: str) -> None:
        self.problems[operation.kind, reason].append(operation.name)

    def raise_problems(self) -> None:
        if not self.problems:
            return
        lines = [f"{self.path} has nodes that cannot be imported:"]
        for (kind, reason), names in sorted(self.problems.items()):
            listed = ", ".join(f'"{name}"' for name in names[:_NODES_LISTED])
            rest = f" and {len(names) - _NODES_LISTED:,} more" * (len(names) > _NODES_LISTED)
            lines += [f"  {kind}: {reason}", f"    at {listed}{rest}"]
        lines.append("  fix: check `shapes`, or export the model without these; docs/models.md lists what is supported")
        raise ModelError("\n".join(lines))

    def scalar(self, name: str) -> float | None:
        """The value of a constant that has one element."""
        value = self.constants.get(name)
        return float(value.item()) if value is not None and value.size == 1 and is_numeric(value.dtype) else None


def unused(name: str, taken: Container[str]) -> str:
    names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in taken)


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.name in ("float16", "bfloat16", "float32", "float64")


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Whether the chip can stand in for it."""
    return is_float(dtype) or dtype.kind in "iub"
