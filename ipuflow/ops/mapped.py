"""What tile-level nodes mean. Placing changes no value, and a kernel gives what the user's reference says."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ipuflow.base.arrays import AnyArray
from ipuflow.graph.nodes import Node
from ipuflow.ops.definition import REFERENCES
from ipuflow.target.dtypes import DataError, saturate

REFERENCES.update(dict.fromkeys(("place", "prefer", "joined"), lambda x, **where: x))


def referenced(node: Node, reference: Callable[..., Any], operands: Sequence[AnyArray]) -> list[AnyArray]:
    """The reference takes the kernel's arguments, whole and without the `Out` ones, and returns what it writes."""
    arrays, arguments = iter(operands), node.options["arguments"]
    given = [next(arrays).reshape(a.shape) if a.access else a.values[()] for a in arguments if a.access != "Out"]
    written = [each for each in arguments if each.is_written]
    with np.errstate(all="ignore"):
        returned = reference(*given)
    results = [np.asarray(each) for each in (returned if len(written) > 1 and np.iterable(returned) else [returned])]
    shapes, wanted = [each.shape for each in results], [each.shape for each in written]
    if shapes != wanted or any(each.dtype.kind not in "biuf" for each in results):
        raise DataError(f"the reference of {node} gives shapes {shapes}; it must return numbers of shapes {wanted}")
    return [saturate(result, each.dtype).reshape(each.matrix) for result, each in zip(results, written, strict=True)]
