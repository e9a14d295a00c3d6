"""The backward sweep: each node in reverse order passes its gradient on to its inputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ipuflow import ops
from ipuflow.autodiff.flow import active_nodes, dissolve_calls
from ipuflow.autodiff.kernels import kernel_gradients
from ipuflow.autodiff.parts import SliceGradient, total
from ipuflow.autodiff.replay import ForwardValues, Replay
from ipuflow.autodiff.rules import RULES
from ipuflow.graph.tensor import Tensor
from ipuflow.graph.tracer import Tracer
from ipuflow.ir.errors import GraphError
from ipuflow.ir.nodes import BACKWARD, Node
from ipuflow.ir.primitive import Trait
from ipuflow.ir.primitives.control import (
    ASSIGN,
    ASSIGN_ROW,
    IF,
    ITERATED,
    READ,
    REPEAT,
    RESULT,
    ROW,
    VARIABLE,
    Variable,
)
from ipuflow.ir.primitives.tiles import MAP
from ipuflow.ir.primitives.views import AUTOGRAD_FUNCTION
from ipuflow.ir.types import Shape
from ipuflow.ops.movement import broadcast_to, reshaped
from ipuflow.ops.operands import constant
from ipuflow.target.dtypes import FLOAT8S

# By node: the gradients that its readers have given it so far. A variable's are those of the value that it holds.
Terms: TypeAlias = defaultdict[int, list[Tensor | SliceGradient]]


class _RegionVariables(NamedTuple):
    """Those through which gradients leave a backward loop or branch. Each dict is by the forward node."""

    carried: dict[int, Tensor]  # for the values that the forward passes carried. These go round the backward loop
    sums: dict[int, Tensor]  # for the values from outside that every pass read
    stacks: dict[int, Tensor]  # for the rows and the iterated tensors, with a row for each pass


def backward(y: Tensor, xs: Sequence[Tensor], seed: Tensor | float = 1.0) -> list[Tensor | None]:
    """`seed` times the gradient of y with respect to each x, or None for one that y does not depend on."""
    tracer = y.builder
    assert isinstance(tracer, Tracer)
    dissolve_calls(tracer)
    sweep = _Sweep(tracer, y.index, {x.index for x in xs})
    terms: Terms = defaultdict(list)
    if y.index in sweep.active:
        with tracer.derived_from(y.node.operation, BACKWARD):
            first = seed if isinstance(seed, Tensor) else constant(tracer, seed, y.dtype.name, y.shape)
            terms[y.index].append(_reduced_to(first, y.node))
        for region in tracer.open_regions[::-1]:
            sweep.through(region, terms, ForwardValues(tracer))
    return [sweep.found.get(x.index) for x in xs]


class _Sweep:
    """One differentiation. `active` has the nodes that a gradient flows through, and `found` gets the results."""

    def __init__(self, tracer: Tracer, y: int, xs: set[int]) -> None:
        self.tracer = tracer
        self.nodes = tracer.nodes
        self.xs = xs
        self.active = active_nodes(self.nodes, y, xs)
        self.found: dict[int, Tensor] = {}  # by x
        self.unfinished = set(tracer.open_regions)  # the regions that the user is still building
        self.members: dict[int, list[int]] = defaultdict(list)  # by region, in their order
        for index in tracer.in_order():
            self.members[self.nodes[index].region].append(index)
        self.result_gradients: dict[int, dict[int, Tensor]] = defaultdict(dict)  # by node and position

    def through(self, region: int, terms: Terms, forward: ForwardValues) -> None:
        """Sweep a region's nodes. What they pass on to nodes outside it stays in `terms`."""
        for index in reversed(self.members[region]):
            node = self.nodes[index]
            with self.tracer.derived_from(node.operation, BACKWARD):
                if node.has(Trait.REGION) and index not in self.unfinished:
                    self._through_inner_region(index, terms, forward)
                elif index in self.result_gradients:
                    gradients = self._input_gradients(index, self.result_gradients.pop(index), forward)
                    self._pass_on(index, gradients, terms)
                elif index in terms and (region in self.unfinished or node.primitive not in (ROW, ITERATED)):
                    self._through_node(index, total(terms.pop(index), node.shape), terms, forward)

    def _through_node(self, index: int, gradient: Tensor, terms: Terms, forward: ForwardValues) -> None:
        node = self.nodes[index]
        if index in self.xs:
            self.found[index] = gradient
        if node.primitive is AUTOGRAD_FUNCTION and index not in self.xs:
            raise self._error(
                node,
                "this comes from a torch.autograd.Function, whose backward is not imported; write it with PyTorch's "
                "operators, as in x + (f(x) - x).detach(), or detach its result. If it follows a bare "
                "torch.set_grad_enabled(False), write `with torch.no_grad():` in place of that",
            )
        if node.has(Trait.RESIDENT) or self.active.isdisjoint(node.inputs):
            return
        if self._enters_unfinished_loop(node):
            raise self._error(
                node,
                "a gradient that is taken inside a loop cannot reach back through the loop's arguments; take it with "
                "respect to the body's own argument, or after the loop",
            )
        if node.primitive is RESULT:
            self.result_gradients[node.inputs[0]][node.options.position] = gradient
        elif node.primitive in (READ, VARIABLE):
            terms[node.inputs[0]].append(gradient)
        else:
            self._pass_on(index, self._input_gradients(index, gradient, forward), terms)

    def _enters_unfinished_loop(self, node: Node) -> bool:
        if node.primitive is READ:
            return node.region in self.unfinished and self.nodes[node.inputs[0]].region != node.region
        return node.primitive in (ROW, ITERATED)

    def _input_gradients(
        self, index: int, gradient: Any, forward: ForwardValues
    ) -> Sequence[Tensor | SliceGradient | None]:
        """`gradient` is a tensor, or for a node with several results a dict of those that have one."""
        node = self.nodes[index]
        inputs = [forward[source] for source in node.inputs]
        if node.primitive is MAP:
            if node.options.number not in self.tracer.notes.kernel_gradients:
                raise self._error(node, "this kernel has no gradient; give it one with ipu.tiles.map(..., gradient=)")
            function = self.tracer.notes.kernel_gradients[node.options.number]
            return kernel_gradients(function, node, *self._with_every_result(index, gradient, forward), inputs)
        if node.primitive.gradient not in RULES or _has_float8(node, inputs):
            raise self._error(node, f"{node.op} has no gradient here; if none is wanted through it, detach its result")
        gradient, y = (gradient, forward[index]) if node.dtype else self._with_every_result(index, gradient, forward)
        gradients = RULES[node.primitive.gradient](node.options, gradient, y, *inputs)
        return gradients if isinstance(gradients, list) else [gradients]

    def _with_every_result(
        self, index: int, gradients: dict[int, Tensor], forward: ForwardValues
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The gradients of all a node's results, and their values."""
        picks = {
            node.options.position: pick
            for pick in self.members[self.nodes[index].region]
            if (node := self.nodes[pick]).primitive is RESULT and node.inputs == (index,)
        }
        types: Any = self.nodes[index].type
        zeros = [constant(self.tracer, 0, type_.dtype, type_.shape) for type_ in types]
        values = [forward[picks[position]] if position in picks else zero for position, zero in enumerate(zeros)]
        return [gradients.get(position, zero) for position, zero in enumerate(zeros)], values

    def _pass_on(self, index: int, gradients: Sequence[Tensor | SliceGradient | None], terms: Terms) -> None:
        """Add a gradient to the terms of each of a node's active inputs."""
        for source, gradient in zip(self.nodes[index].inputs, gradients, strict=False):
            if source not in self.active or gradient is None:
                continue
            if isinstance(gradient, Tensor):  # it is added at once, so that only the sum is kept
                gradient = _reduced_to(gradient, self.nodes[source])
                if terms[source] and isinstance(earlier := terms[source][-1], Tensor):
                    gradient = earlier + gradient
                    terms[source].pop()
            terms[source].append(gradient)

    def _through_inner_region(self, region: int, terms: Terms, forward: ForwardValues) -> None:
        """A loop's gradient is a loop that undoes its passes, last first. A branch's is a branch on its predicate."""
        tracer = self.tracer
        node = self.nodes[region]
        assignments = [
            member
            for index in self.members[region]
            if (member := self.nodes[index]).has(Trait.ASSIGNMENT) and member.inputs[0] in self.active
        ]
        assigned = [assignment.inputs[0] for assignment in assignments]
        if not any(variable in terms for variable in assigned):
            return
        if node.primitive not in (REPEAT, IF):
            raise self._error(
                node,
                "a loop has a gradient only if its number of passes is known; use g.repeat or g.scan, with g.cond to "
                "leave out passes, or detach its results",
            )

        arriving = {index: total(terms.pop(index), self.nodes[index].shape) for index in assigned if index in terms}
        carried = [assignment.inputs[0] for assignment in assignments if assignment.primitive is ASSIGN]
        variables = _RegionVariables(
            carried={
                index: self._new_variable(arriving.get(index), index, self.nodes[index].dtype) for index in carried
            },
            sums={
                index: self._new_variable(None, index, "float32") for index in self._read_from_outside(region, carried)
            },
            stacks={},
        )
        with tracer.nested(tracer.emit(node.primitive, [forward[source] for source in node.inputs], node.options)):
            replay = Replay(forward, region, self.members[region])
            inner: Terms = defaultdict(list)
            for assignment in assignments:
                target, value = assignment.inputs
                if value in self.active and assignment.primitive is ASSIGN:
                    inner[value].append(tracer.emit(READ, [variables.carried[target]]))
                elif value in self.active and target in arriving:
                    inner[value].append(replay.row_of(arriving[target]))
            self.through(region, inner, replay)
            self._end_backward_pass(region, inner, variables)

        reached_sums = {index: variable for index, variable in variables.sums.items() if index in inner}
        for index, variable in (variables.carried | reached_sums).items():
            terms[index].append(tracer.emit(READ, [variable]).astype(self.nodes[index].dtype))
        for index, variable in variables.stacks.items():
            self._pass_on_rows(self.nodes[index], tracer.emit(READ, [variable]), terms)

    def _end_backward_pass(self, region: int, inner: Terms, variables: _RegionVariables) -> None:
        """Assign the gradients that leave one pass of the backward counterpart of `region`, which is still open."""
        tracer = self.tracer
        for index, gradients in inner.items():
            source = self.nodes[index]
            if source.region == region:  # it differs in each pass
                stack = Variable((self.nodes[region].options.count, *source.shape), source.dtype)
                variables.stacks[index] = tracer.emit(VARIABLE, (), stack, tracer.open_regions[-2])
                tracer.emit(ASSIGN_ROW, [variables.stacks[index], total(gradients, source.shape)])
            elif index not in variables.carried:
                so_far = tracer.emit(READ, [variables.sums[index]])
                tracer.emit(ASSIGN, [variables.sums[index], so_far + total(gradients, source.shape)])
        for index, variable in variables.carried.items():
            zeros = constant(tracer, 0, variable.dtype.name, variable.shape)
            tracer.emit(ASSIGN, [variable, total(inner.get(index) or [zeros], variable.shape)])

    def _new_variable(self, first: Tensor | None, like: int, dtype: str) -> Tensor:
        """In the shape of the node `like`. Without a first value it starts as zeros."""
        shape = self.nodes[like].shape
        first = constant(self.tracer, 0, dtype, shape) if first is None else first
        return self.tracer.emit(VARIABLE, [first], Variable(shape, dtype))

    def _read_from_outside(self, region: int, carried: Sequence[int]) -> list[int]:
        inside = set(self._descendants(region))
        read = {source for index in inside for source in self.nodes[index].inputs}
        return sorted((read & self.active) - inside - set(carried))

    def _descendants(self, region: int) -> Iterator[int]:
        for index in self.members.get(region, ()):
            yield index
            yield from self._descendants(index)

    def _pass_on_rows(self, node: Node, last_first: Tensor, terms: Terms) -> None:
        """Give the inputs of a `row` or an `iterated` node the gradients of its passes."""
        if node.primitive is ROW:
            terms[node.inputs[0]].append(SliceGradient(0, 0, ops.flip(last_first, 0)))
            return
        for number, entry in enumerate(node.inputs[: len(last_first)]):
            if entry in self.active:
                terms[entry].append(last_first[-1 - number])

    def _error(self, node: Node, problem: str) -> GraphError:
        return GraphError(f"{self.tracer.labels[node.operation].source}: {node.operation}: {problem}")


def _has_float8(node: Node, inputs: Sequence[Tensor]) -> bool:
    """FP8 is too coarse to hold a gradient."""
    return any(dtype in FLOAT8S for dtype in (node.dtype, *(x.node.dtype for x in inputs)))


def _reduced_to(gradient: Tensor, node: Node) -> Tensor:
    """In the node's shape and dtype. It is summed along the axes in which the node's value was broadcast."""
    rank = max(gradient.ndim, len(node.shape))
    found, wanted = (_at_rank(shape, rank) for shape in (gradient.shape, node.shape))
    gradient = reshaped(gradient, found)
    if summed := [axis for axis in range(rank) if wanted[axis] < found[axis]]:
        gradient = ops.sum(gradient, summed, keepdims=True)
    gradient = reshaped(gradient.astype(node.dtype), gradient.shape[rank - len(node.shape) :])
    return gradient if gradient.shape == node.shape else broadcast_to(gradient, node.shape)


def _at_rank(shape: Shape, rank: int) -> Shape:
    return (*[1] * (rank - len(shape)), *shape)
