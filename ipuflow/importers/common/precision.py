"""The importers' arguments `dtype` and `partials`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ipuflow.graph.graph import Graph
from ipuflow.importers.common.refusals import ModelError
from ipuflow.passes.precision import mixed_precision, with_partials
from ipuflow.target.dtypes import FLOATS


@dataclass(frozen=True)
class Precision:
    floats: str | None  # None keeps the model's own types
    partials: str

    @classmethod
    def checked(cls, place: object, dtype: DTypeLike | None, partials: DTypeLike) -> "Precision":
        """`place` begins the message of an error."""
        floats = None if dtype is None else _float_name(place, "dtype", dtype)
        return cls(floats, _float_name(place, "partials", partials))

    @property
    def widens_float16(self) -> bool:
        return self.floats == "float32"

    def applied_to(self, exact: Graph) -> Graph:
        if self.floats == "float16":
            return Graph.from_traced(mixed_precision(exact.traced(), self.partials))
        if self.partials == "float16":
            return Graph.from_traced(with_partials(exact.traced(), self.partials))
        return exact


def _float_name(place: object, argument: str, dtype: DTypeLike) -> str:
    for name in FLOATS:
        if dtype in (name, np.dtype(name), np.dtype(name).type):
            return name
    raise ModelError(f'{place}: {argument} must be "float16" or "float32", not {dtype!r}')
