"""The text of a node. `parsing` reads a whole computation back.

    %0 = parameter(name='w'): float16[8, 4]  @parameter_0
    entry(name='run')  @entry_0
      %2 = input(name='x'): float16[3, 8]  @input_0
      %3 = matmul(%2, %0): float16[3, 4]  @matmul_0

A line has a node's primitive, inputs, options, type and operation. The nodes of a region are indented under it. Options
are Python literals; those that have their default value, or that only repeat the type, are left out.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipuflow.ir.types import NOTHING, TensorType, Type

_LONGEST_BRIEF_ARRAY = 8


def node_text(op: str, inputs: Sequence[int], options: Any, type_: Type, brief: bool) -> str:
    """Without its number and its operation."""
    arguments = [f"%{source}" for source in inputs]
    arguments += [f"{name}={_literal(value, brief)}" for name, value in _stated_options(options, type_).items()]
    call = f"{op}({', '.join(arguments)})"
    return call if type_ == NOTHING else f"{call}: {_type_text(type_)}"


def _type_text(type_: Type) -> str:
    return str(type_) if isinstance(type_, TensorType) else "{" + ", ".join(map(str, type_)) + "}"


def implied_options(type_: Type) -> dict[str, Any]:
    return {"shape": type_.shape, "dtype": type_.dtype} if isinstance(type_, TensorType) else {"results": type_}


def _stated_options(options: Any, type_: Type) -> dict[str, Any]:
    implied = implied_options(type_)
    stated = {}
    for field in dataclasses.fields(options):
        value, default = getattr(options, field.name), implied.get(field.name, field.default)
        if type(value) is not type(default) or _literal(value, brief=True) != _literal(default, brief=True):
            stated[field.name] = value
    return stated


def _literal(value: Any, brief: bool) -> str:
    if isinstance(value, np.ndarray):
        if brief and value.size > _LONGEST_BRIEF_ARRAY:
            return f"<{value.dtype.name}{list(value.shape)}>"
        return f"array({value.tolist()}, '{value.dtype.name}')"
    if not isinstance(value, tuple):
        return repr(value)
    entries = ", ".join(_literal(entry, brief) for entry in value)
    if type(value) is not tuple:
        return f"{type(value).__name__}({entries})"
    return f"({entries},)" if len(value) == 1 else f"({entries})"
