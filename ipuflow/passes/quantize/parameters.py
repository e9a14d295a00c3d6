"""A rewriter that declares new parameters, each of which may have another value in every pass of some loops."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeAlias

from ipuflow.base.arrays import AnyArray
from ipuflow.ir.builder import Value
from ipuflow.ir.nodes import ROOT, Computation
from ipuflow.ir.primitives.control import ITERATED
from ipuflow.ir.primitives.host import PARAMETER, Parameter
from ipuflow.ir.rewrite import Rewriter
from ipuflow.passes.quantize.biases import CorrectedBias
from ipuflow.passes.quantize.weights import QuantizedWeights

# The value of a new parameter, or how a stage is to compute it.
NewParameter: TypeAlias = AnyArray | QuantizedWeights | CorrectedBias


class ParameterRewriter(Rewriter[Value]):
    def __init__(self, old: Computation) -> None:
        super().__init__(old, Value)
        self.parameters: dict[str, NewParameter] = {}
        self._names = {node.name for node in old.nodes}
        self._shared: dict[Hashable, Value] = {}

    def shared(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What `make` emitted when this key was first given."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def declare(self, options: Parameter, value: NewParameter) -> Value:
        """A new parameter. A name that is taken gets a number."""
        numbered = (f"{options.name} {number}" for number in itertools.count(1))
        name = next(name for name in itertools.chain([options.name], numbered) if name not in self._names)
        self._names.add(name)
        self.parameters[name] = value
        return self.emit(PARAMETER, (), replace(options, name=name), ROOT)

    def declare_arrays(self, role: str, loops: Sequence[int], by_pass: Sequence[AnyArray]) -> Value:
        """A new parameter for each pass, named after the present operation."""
        name = f"{self.operation} ({role})"
        parameters = [self.declare(Parameter(name, array.shape, array.dtype.name), array) for array in by_pass]
        return self.of_present_pass(loops, parameters)

    def of_present_pass(self, loops: Sequence[int], by_pass: Sequence[Value]) -> Value:
        """Picks among values that are in the order of the loops' passes. The outermost loop comes first."""
        for loop in loops:
            inner_passes = len(by_pass) // self.old.nodes[loop].options.count
            by_pass = [self._iterated(loop, by_pass[first::inner_passes]) for first in range(inner_passes)]
        return by_pass[0]

    def _iterated(self, loop: int, values: Sequence[Value]) -> Value:
        if len({value.index for value in values}) == 1:
            return values[0]
        return self.emit(ITERATED, values, region=self.regions[loop])
